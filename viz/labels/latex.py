"""Formulas in LaTeX. Whatever a user named or declared is escaped, and so stays text."""

import re
import unicodedata

from .. import text
from .formulas import ATOM, MARKED, POWER, Style, Term

_COMMANDS = dict(
    pair.split("=")
    for pair in """·=cdot ⊙=odot ⊗=otimes ⊕=oplus ×=times ÷=div ≠=neq ≤=leq ≥=geq ∂=partial …=ldots
    ⋯=cdots ∞=infty →=to ⟨=langle ⟩=rangle ‖=Vert √=surd ℓ=ell ′=prime ᵀ=top ~=sim ^=wedge
    \\=backslash λ=lambda Λ=Lambda""".split()  # noqa: SIM905
)
for _letter in "αβγδεζηθικμνξπρστυφχψωΓΔΘΞΠΣΦΨΩ":
    _name = unicodedata.name(_letter).split()[-1]
    _COMMANDS[_letter] = _name.title() if _letter.isupper() else _name.lower()
_ACCENTS = {"\u0303": "tilde", "\u0302": "hat", "\u0304": "bar", "\u0307": "dot"}
_LOW = f"{text.DOWN}[^{text.UP}]*{text.UP}|[₀-₎ₜ]+"
_HIGH = "[⁰¹²³⁴-⁾ᵀᶠᵇ′]"
_TOKEN = re.compile(
    f"(?P<scripts>(?:{_LOW}|{_HIGH})+)|(?P<accented>[^\\W\\d_][{''.join(_ACCENTS)}]+)"
    "|(?P<word>[A-Za-z][A-Za-z0-9]+(?![\u0300-\u036f])|(?<=[0-9])e(?=[−0-9]))|.[\u0300-\u036f]*"
)


class Latex(Style):
    def plain(self, label: str) -> str:
        return "".join(map(_token, _TOKEN.finditer(unicodedata.normalize("NFD", label))))

    def within(self, term: Term, binding: int) -> str:
        if term.binding < binding:
            return rf"\left({term.text}\right)"
        needs_braces = binding >= MARKED and "^" in term.text  # as in {h^f}^2
        return f"{{{term.text}}}" if needs_braces else term.text

    def power(self, base: Term, exponent: Term) -> Term:
        return Term(f"{self.within(base, ATOM)}^{{{exponent.text}}}", POWER)

    def quotient(self, top: Term, bottom: Term) -> Term:
        return Term(rf"\frac{{{top.text}}}{{{bottom.text}}}", POWER)

    def derivative(self, top: Term, bottom: Term) -> Term:
        return self.quotient(*(Term(r"\partial " + self.within(x, MARKED)) for x in (top, bottom)))

    def sum_over(self, span: str) -> str:
        return rf"\sum_{{{self.plain(span.replace(' = ', '=') or 't')}}}"


LATEX = Latex()


def _token(match: re.Match[str]) -> str:
    token = match[0]
    if match["scripts"]:  # TeX allows one subscript and one superscript
        low = "".join(re.findall(_LOW, token)).replace(text.DOWN, "").replace(text.UP, "")
        high = "".join(re.findall(_HIGH, re.sub(_LOW, "", token)))
        high = "".join(_letter_of(c if c in _COMMANDS else _on_the_line(c)) for c in high)
        base = "{}" if low and match.start() == 0 else ""  # what stands before may have one too
        subscript = f"_{{{LATEX.plain(_on_the_line(low))}}}" if low else ""
        superscript = f"^{{{high}}}" if high else ""
        return base + subscript + superscript
    if match["accented"]:
        written = _letter_of(token[0])
        for accent in token[1:]:
            written = f"\\{_ACCENTS[accent]}{{{written}}}"
        return written
    return rf"\mathrm{{{token}}}" if match["word"] else _letter_of(token)


def _on_the_line(script: str) -> str:
    return unicodedata.normalize("NFKC", script)


def _letter_of(letter: str) -> str:
    if letter in _COMMANDS:
        return f"\\{_COMMANDS[letter]} "
    if letter == " ":
        return r"\;"  # to MathJax "\ " is a macro, which it refuses in over 5,000 letters
    if letter in "_%&#${}":
        return "\\" + letter
    if letter.isascii() and letter not in "'\"`-":
        return letter
    return "-" if letter == "−" else rf"\text{{{unicodedata.normalize('NFC', letter)}}}"
