"""Any text as LaTeX that pdflatex compiles with no package."""

import unicodedata

_GREEK = (
    r"\alpha \beta \gamma \delta \varepsilon \zeta \eta \theta \iota \kappa \lambda \mu \nu \xi o "
    r"\pi \rho \varsigma \sigma \tau \upsilon \varphi \chi \psi \omega"
)
_CAPITALS = r"\Gamma \Delta \Theta \Lambda \Xi \Pi \Sigma \Upsilon \Phi \Psi \Omega"
_MATH = {
    **dict(zip(map(chr, range(0x3B1, 0x3CA)), _GREEK.split(), strict=True)),
    **dict(zip("ΓΔΘΛΞΠΣΥΦΨΩ", _CAPITALS.split(), strict=True)),
    **{"\N{MICRO SIGN}": r"\mu", "\N{MULTIPLICATION SIGN}": r"\times", "\N{MINUS SIGN}": "-"},
    **{"±": r"\pm", "≤": r"\leq", "≥": r"\geq", "√": r"\surd", "∞": r"\infty"},
}
_SIGNS = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"${command}$" for sign, command in _MATH.items()},
    **{sign: sign for sign in "ßæÆøØœŒłŁ\N{EN DASH}\N{EM DASH}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's closing \\, these would be read as its arguments.
    "[": "{[}",
    "*": "{*}",
}
# Combining marks, and the accents that the default fonts have for them.
_MARKS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_ACCENTS = dict(zip(_MARKS, "`'^~=u.\"rHvc", strict=True))


def latex_text(text: str) -> str:
    return "".join(map(_sign, unicodedata.normalize("NFC", text))).replace("--", "-{}-")


def _sign(sign: str) -> str:
    if sign in _SIGNS or sign.isascii():
        return _SIGNS.get(sign, sign)
    letter, *marks = list(unicodedata.normalize("NFD", sign))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"(U+{ord(sign):04X})"  # the default fonts lack it
