from dstts.console import format_table


def test_figures_line_up_also_after_wide_characters():
    rows = [["", "wer", "cer"], ["你好", "1.0%", ""], ["ann", "12.5%", "3%"]]
    assert format_table(rows).splitlines() == ["        wer  cer", "你好   1.0%", "ann   12.5%   3%"]


def test_a_users_text_is_neither_markup_nor_cut_to_the_terminal(monkeypatch):
    for name, value in {"COLUMNS": "20", "TERM": "dumb", "FORCE_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)
    speaker = "[bold]ann[/] :smile: [/oops] " + "and so on " * 30 + "end"
    assert format_table([[speaker, "1.5"]]) == f"{speaker}  1.5"
