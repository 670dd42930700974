# ruff: noqa: RUF001
"""Read Japanese numbers in hiragana, with the sound changes between a number and its counter word, as in いっぽん."""

import re

from num2words import num2words

NUMERAL = re.compile("[0-9〇一二三四五六七八九十百千万億兆]+")

_KANJI_DIGITS = str.maketrans("〇一二三四五六七八九", "0123456789")
_NAMES = ("ぜろ", "いち", "に", "さん", "よん", "ご", "ろく", "なな", "はち", "きゅー")
_NAMES_OF_PLACES = ("じゅー", "ひゃく", "せん", "まん", "おく", "ちょー", "てん")
_ONE_BY_ONE = str.maketrans(dict(zip("0123456789十百千万億兆.", _NAMES + _NAMES_OF_PLACES, strict=True)))
_PLACES = {"兆": 10**12, "億": 10**8, "万": 10**4, "千": 1000, "百": 100, "十": 10}
_MAX_DIGITS = 16  # A longer number is read digit by digit.


def _pairs(table: str) -> dict[str, str]:
    return dict(entry.split(":") for entry in table.split())


# The dictionary guesses these readings from the context, and often wrongly after a number.
COUNTERS = _pairs(
    "本:ほん 匹:ひき 杯:はい 分:ふん 分間:ふんかん 泊:はく 発:はつ 歩:ほ 票:ひょー 品:ひん 敗:はい 編:へん 辺:へん "
    "日:にち 日間:にちかん 月:がつ 年:ねん 時:じ 人:にん 円:えん 歳:さい 才:さい 頭:とー 階:かい 軒:けん 足:そく "
    "羽:わ 話:わ 名:めい 通:つー 着:ちゃく 点:てん 個:こ 巻:かん 位:い 社:しゃ 色:しょく 件:けん つ:つ"
)
_IRREGULAR = _pairs(
    "1人:ひとり 2人:ふたり 20歳:はたち 20才:はたち 4月:しがつ 7月:しちがつ 9月:くがつ 0時:れーじ 3階:さんがい "
    "2日:ふつか 3日:みっか 4日:よっか 5日:いつか 6日:むいか 7日:なのか 8日:よーか 9日:ここのか 10日:とーか "
    "14日:じゅーよっか 20日:はつか 24日:にじゅーよっか 3軒:さんげん 3足:さんぞく "
    "1つ:ひとつ 2つ:ふたつ 3つ:みっつ 4つ:よっつ 5つ:いつつ 6つ:むっつ 7つ:ななつ 8つ:やっつ 9つ:ここのつ"
)
# Before these counters, a final 4, 7 or 9 has another name.
_ENDINGS = {
    "時": {"よん": "よ", "なな": "しち", "きゅー": "く"},
    "日": {"なな": "しち", "きゅー": "く"},
    "年": {"よん": "よ"},
    "人": {"よん": "よ"},
    "円": {"よん": "よ"},
}
_K = "かきくけこ"
_S_OR_T = "さしすせそたちつてと"
_H = "はひふへほ"
_P = "ぱぴぷぺぽ"
_TO_P = str.maketrans(_H, _P)
_TO_B = str.maketrans(_H, "ばびぶべぼ")
_VOICED_AFTER_N = ("本", "匹", "杯")
# The last sound of these numbers becomes a doubled consonant before the given kana.
_GEMINATING = {
    "いち": _K + _S_OR_T + _H,
    "はち": _K + _S_OR_T + _H,
    "じゅー": _K + _S_OR_T + _H + _P,
    "ろく": _K + _H,
    "ゃく": _K + _H,
}

_NOTATIONS = (
    (r"(?<![0-9,])[0-9]{1,3}(?:,[0-9]{3})++(?![0-9])", lambda grouped: grouped[0].replace(",", "")),
    (r"[¥\\]([0-9][0-9.万億]*)", r"\1円"),
    (r"(?<![0-9])([0-9]{4})[-/.](1[0-2]|0?[1-9])[-/.]([0-3]?[0-9])(?![0-9])", r"\1年\2月\3日"),
    (r"(?<![0-9])([0-2]?[0-9]):00(?![0-9:])", r"\1時"),
    (r"(?<![0-9])([0-2]?[0-9]):([0-5][0-9]):([0-5][0-9])(?![0-9])", r"\1時\2分\3秒"),
    (r"(?<![0-9])([0-2]?[0-9]):([0-5][0-9])(?![0-9])", r"\1時\2分"),
    (r"(?<![0-9.])0(?=[0-9][月日時分秒])", ""),
    (r"(?<![0-9])([0-9]++)/([0-9]+)", r"\2分の\1"),
    (r"(?<![0-9])[0-9]{2,4}(?:-[0-9]{2,4})?-[0-9]{4}(?![0-9年])", lambda phone: " ".join(phone[0].replace("-", "、"))),
    (r"(?<=[0-9])-(?=[0-9])|[~〜](?=[0-9])", "から"),
    (r"(?<![0-9A-Za-z])[-−](?=[0-9])", "マイナス"),
    (r"(?<=[0-9])(?:°|度)C", "度"),
    (r"(?<=[0-9])[かヵカケ箇](?=[月所国])", "ヶ"),
)


def plain_numbers(text: str) -> str:
    """Rewrite Japanese dates, times, prices, fractions, ranges and telephone numbers as plain numbers and words."""
    for pattern, plain in _NOTATIONS:
        text = re.sub(pattern, plain, text)
    return text


def number_reading(number: str) -> str:
    """Return the hiragana reading of a number in digits or kanji, such as `3.14`, `二十` or `3万5000`."""
    if number == "何":
        return "なん"
    digits = number.translate(_KANJI_DIGITS)
    if decimal := re.fullmatch(r"(.+?)\.([0-9]+)(.*)", digits):
        whole, fraction, rest = decimal.groups()
        point = "れーてん" if whole == "0" else counted(whole, "点", COUNTERS["点"], sino_japanese=True)
        return point + (fraction + rest).translate(_ONE_BY_ONE)
    is_guess = number != digits and re.fullmatch("[1-9]{2}", digits)  # 二三日 means two or three days.
    if is_guess or digits.startswith("0") or len(digits) > _MAX_DIGITS or not 0 < _value(digits) < 10**_MAX_DIGITS:
        return digits.translate(_ONE_BY_ONE)
    reading = num2words(_value(digits), lang="ja", reading=True, prefer=["よん", "なな", "きゅう"])
    return re.sub("(?<=[ゅょ])う", "ー", reading)


def counted(number: str, counter: str, sound: str, sino_japanese: bool) -> str:
    """Return the hiragana reading of a number and its counter word. `sound` is the counter's reading by itself."""
    head = number_reading(number)
    if len(number) <= _MAX_DIGITS and "." not in number and number != "何":
        key = f"{_value(number.translate(_KANJI_DIGITS))}{counter.removesuffix('間')}"
        if key in _IRREGULAR:
            return _IRREGULAR[key] + "かん" * counter.endswith("間")
    for ending, other in _ENDINGS.get(counter[0], {}).items():
        if head.endswith(ending):
            return head.removesuffix(ending) + other + sound
    if not sino_japanese:  # A loanword keeps its own sounds, and changes only a ten.
        doubles = head.endswith("じゅー") and sound[0] in _K + _S_OR_T + _P
        return head[:-1] + "っ" + sound if doubles else head + sound
    if any(head.endswith(ending) and sound[0] in kana for ending, kana in _GEMINATING.items()):
        return head[:-1] + "っ" + sound[0].translate(_TO_P) + sound[1:]
    if head.endswith("ん") and counter not in _VOICED_AFTER_N:
        return head + sound[0].translate(_TO_P) + sound[1:]
    if head.endswith("ん") and not head.endswith("よん"):
        return head + sound[0].translate(_TO_B) + sound[1:]
    return head + sound


def _value(digits: str) -> int:
    """Return the integer value of digits that are mixed with kanji for powers of ten, such as `3万5000`."""
    for place, size in _PLACES.items():
        multiple, found, rest = digits.partition(place)
        if found:
            return _value(multiple or "1") * size + _value(rest)
    return int(digits or "0")
