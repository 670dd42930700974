from dstts.evaluation.records import Prompt, ScoredSample
from dstts.evaluation.scores import count_errors, summarise
from dstts.evaluation.summary import summary_table

SENTENCE = "the boat came home at dusk"


def take(kind, text, heard, speaker="ann", similarity=0.9, runaway=False):
    prompt = Prompt(key="key", kind=kind, text=text, speaker=speaker, language="en", trained=True)
    errors = count_errors(text, heard, "en")
    return ScoredSample(prompt=prompt, seconds=1, runaway=runaway, heard=heard, errors=errors, similarity=similarity)


def table(before, after):
    evaluations = {"before": summarise(before, None), "after": summarise(after, None)}
    return {title: cells for title, *cells in summary_table(evaluations)[1:]}


def test_the_summary_shows_short_texts_that_got_much_worse_beside_good_sentences():
    good = take("held-out", SENTENCE, SENTENCE)
    assert table([good, take("one-word", "No.", "No.")], [good, take("one-word", "No.", "I know.")]) == {
        "similarity, held-out sentences": ["0.900", "0.900"],
        "word errors, held-out sentences": ["0.0%", "0.0%"],
        "word errors, one-word texts (much worse)": ["0.0%", "200.0%"],
    }


def test_any_other_score_is_shown_only_if_it_got_much_worse():
    def takes(bos_similarity, runaway):
        held_out = [take("held-out", SENTENCE, SENTENCE)] * 9 + [
            take("held-out", SENTENCE, SENTENCE, "bo", bos_similarity)
        ]
        return [*held_out, take("long", SENTENCE, SENTENCE, runaway=runaway)]

    good = takes(0.9, runaway=False)
    bad = takes(0.6, runaway=True)
    worse = {title: cells for title, cells in table(good, bad).items() if "held-out" not in title}
    assert worse == {
        "similarity, speaker bo (much worse)": ["0.900", "0.600"],
        "runaways, long texts (much worse)": ["0.0%", "100.0%"],
    }
    assert list(table(bad, good)) == ["similarity, held-out sentences", "word errors, held-out sentences"]
