# ruff: noqa: RUF001
"""Write numbers in Chinese characters. The context decides whether one is read as an amount or digit by digit."""

import re
from collections.abc import Callable

_DIGITS = "零一二三四五六七八九"
_PLACES = ("", "十", "百", "千")
_MYRIADS = ("", *"万亿兆京垓秭穰沟涧正载")
_MEASURE_WORDS = (
    "丈世丘丝两个丸代令件伏位冬出刀分刻勺匹升单卮厘双叠口只合名周啖回场块坡堂堆墙壳壶夏夜天头季客家寸对寻"
    "尺尾层山岁岭常幢年座张忽户手扎打担挑捆撮支斗斛斤日旬时春曲更月本条杯板枝根桶棵毫江泡溪炮煲片瓶盆盏盒"
    "盘石砣碗碟秋秒程窠笼管箩箱篮簋粒纪线罐网罗群脚腔袋袭课贯贴跳身辆辈道里针钟钧钱钵铢铺锅锱阙队阵面页顶"
    "颗首人次份台部项所例字米吨亩票间册篇套种倍"
    "個兩塊場張條輛隻頁顆頭層雙項間冊噸畝種歲"  # These are the traditional forms.
)


def _digit_by_digit(text: str) -> str:
    return "".join(_DIGITS[int(digit)] for digit in text if digit.isdecimal())


def _integer(digits: str) -> str:
    """Write a whole number in Chinese characters, with the words for its places, such as 一百零五 for 105."""
    if len(digits) == 1 or len(digits) > 4 * len(_MYRIADS):
        return _digit_by_digit(digits)
    words = ""
    after_zero = False
    for index, digit in enumerate(digits):
        myriad, place = divmod(len(digits) - 1 - index, 4)
        if digit != "0":
            words += "零" * after_zero + _digit_by_digit(digit) + _PLACES[place]
        after_zero = digit == "0"
        if place == 0 and digits[max(index - 3, 0) : index + 1].strip("0"):
            words += _MYRIADS[myriad]
            after_zero = False
    words = re.sub(f"(?<![零十])二(?=[百千{''.join(_MYRIADS)}])", "两", words)
    return re.sub("^一十", "十", words)


def _amount(number: str) -> str:
    whole, _, fraction = number.partition(".")
    return f"{_integer(whole) or '零'}点{_digit_by_digit(fraction)}" if fraction else _integer(whole)


def _amounts(text: str) -> str:
    return re.sub(_NUMBER, lambda number: _amount(number[0]), text)


def _time(time: str) -> str:
    hour = _integer(str(int(time[:-3])))
    minute = time[-2:]
    return ("两" if hour == "二" else hour) + "点" + (f"{_integer(minute)}分" if int(minute) else "")


def _date(date: str) -> str:
    year, mark, rest = date.rpartition("年")
    return _digit_by_digit(year) + mark + _amounts(rest)


_NUMBER = r"(?<!\d)\d++(?:\.\d++)?"
_CURRENCIES = {"$": "美元", "£": "英镑", "€": "欧元", "¥": "元", "￥": "元"}
_START = r"(?<!\d)"
_END = r"(?!\d)"
_ROUGHLY = "[多余几]?"
_MONEY = "(?:[千百]万|[亿万千百元块角毛分])"
_YEAR = r"(?:[089]|19\d|20\d)\d年"
_DAY = r"\d\d?月(?:\d\d?[日号])?"
_MOBILE = r"(?:\+?86 ?)?1(?:[38]\d|5[0-35-9]|7[6-8]|9[89])\d{8}"
_LANDLINE = r"(?:0(?:10|2[1-3]|[3-9]\d\d)-?)?[1-9]\d{6,7}"

# The rules are applied in this order. Each function rewrites the first group of its pattern.
_READINGS: list[tuple[str, Callable[[str], str]]] = [
    (rf"{_START}(\d{{1,3}}(?:,\d{{3}})+(?:\.\d+)?){_END}", lambda grouped: _amount(grouped.replace(",", ""))),
    (rf"{_START}([012]?\d[:：][0-5]\d){_END}", _time),
    (f"{_START}({_YEAR}(?:{_DAY})?|{_DAY})", _date),
    (rf"{_START}({_NUMBER}{_ROUGHLY}{_MONEY}(?:\d{_MONEY}?)?)", _amounts),
    (f"{_START}({_MOBILE}){_END}", _digit_by_digit),
    (f"{_START}({_LANDLINE}){_END}", _digit_by_digit),
    (r"(?<!\d)(\d++/\d+)", lambda fraction: "分之".join(map(_integer, reversed(fraction.split("/"))))),
    (f"({_NUMBER}%)", lambda percentage: "百分之" + _amount(percentage[:-1])),
    (f"({_NUMBER}){_ROUGHLY}(?:[{_MEASURE_WORDS}]|[千微][克米]|公[里斤]|小[时時]|[美欧歐日]元|英镑)", _amount),
    (rf"{_START}(\d++\.\d+|[1-9]\d*00){_END}", _amount),  # A decimal or a round number is no code.
    (r"(\d{4,32}|(?<!\d)0\d+)", _digit_by_digit),
    (f"({_NUMBER})", _amount),
    ("(?<=[A-Za-z])(二)(?=[A-Za-z])", lambda two: "2"),  # Names such as "b2b" get their digit back.
]
_UNITS = {
    "km²": "平方公里", "m²": "平方米", "m³": "立方米", "km": "公里", "cm": "厘米", "mm": "毫米", "m": "米",
    "kg": "公斤", "mg": "毫克", "ml": "毫升",
}  # fmt: skip
# These rules turn dates, times, ranges and units into plain numbers and words, before _READINGS apply.
_NOTATIONS: list[tuple[str, Callable[[re.Match[str]], str]]] = [
    (r"(?<=\d)．(?=\d)", lambda point: "."),
    (
        rf"{_START}(\d{{4}})[-/.](1[0-2]|0?[1-9])[-/.]([0-3]?\d){_END}",
        lambda date: f"{date[1]}年{int(date[2])}月{int(date[3])}日",
    ),
    (rf"{_START}(\d{{4}})[-–~～](?=\d{{4}}年)", lambda years: _digit_by_digit(years[1]) + "到"),
    (
        rf"{_START}([012]?\d)[:：]([0-5]\d)[:：]([0-5]\d){_END}",
        lambda time: f"{_time(f'{time[1]}:{time[2]}')}{int(time[3])}秒",
    ),
    (rf"(?<=\d)[-–~～](?=\d+[{_MEASURE_WORDS}公元])", lambda dash: "到"),
    (rf"(?<=\d)[:：](?=\d{_END})", lambda score: "比"),
    (rf"(?<=\d) ?({'|'.join(_UNITS)})(?![A-Za-z])", lambda unit: _UNITS[unit[1]]),
]


def spell(text: str) -> str:
    """Write out the numbers, dates, times, prices and units of a Chinese text in characters."""
    for pattern, plain in _NOTATIONS:
        text = re.sub(pattern, plain, text)
    text = re.sub(r"([$£€¥￥])(\d[\d,.]*+[万亿]?)", lambda price: price[2] + _CURRENCIES[price[1]], text)
    text = re.sub(r"(?<=\d)[-–~～](?=\d{1,3}\D)", "到", re.sub(r"(?<![\dA-Za-z])[-−](?=\d)", "负", text))
    text = text.replace("％", "%").replace("°C", "度").replace("℃", "度")
    for pattern, read in _READINGS:
        text = re.sub(pattern, lambda found, read=read: read(found[1]) + found[0][len(found[1]) :], text)  # type: ignore[misc]
    return text
