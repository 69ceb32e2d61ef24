"""The punctuation of a YARN placement spec. No word is reserved: a tag may be called "in"."""

from lark import Lark, Token, Tree, UnexpectedToken

from moorage.request.faults import shown
from moorage_schemas.limits import MAX_NAME_CHARACTERS

Syntax = Tree[Token]

_GRAMMAR = r"""
start: _item (":" _item)* ":"?
_item: counted | assigned
counted: WORD "(" WORD ")" ("," _expression)?
assigned: WORD SIGN WORD ("," _expression)?

_expression: group | attribute | listing
group: WORD "(" _expression (":" _expression)* ")"
attribute: WORD SIGN WORD ("," WORD)*
listing: WORD ("," WORD)*

SIGN: "=" | "!="
WORD: /(?:[^\s,:()=!]|!(?!=))+/
%ignore /\s+/
"""
_TERMINALS = {
    "WORD": "a name or number",
    "LPAR": '"("',
    "RPAR": '")"',
    "COMMA": '","',
    "COLON": '":"',
    "SIGN": '"="',
    "$END": "the end",
}


class SpecError(ValueError):
    def __init__(self, at: Token | int, cause: str) -> None:
        offset = at if isinstance(at, int) else at.start_pos or 0
        super().__init__(f"spec, at column {offset + 1}: {cause}")


def _check_length(word: Token) -> Token:
    if len(word) > MAX_NAME_CHARACTERS:
        raise SpecError(word, f"a word is over the limit of {MAX_NAME_CHARACTERS:,} characters")
    return word


_PARSER = Lark(_GRAMMAR, parser="lalr", lexer="basic", lexer_callbacks={"WORD": _check_length})


def parse_items(spec: str) -> list[Syntax]:
    """The `counted` and `assigned` items of a spec, in order."""
    try:
        return branches(_PARSER.parse(spec))
    except UnexpectedToken as error:
        ended = error.token.type == "$END"
        found = "the spec ends" if ended else f"found {shown(str(error.token))}"
        wanted = " or ".join(text for name, text in _TERMINALS.items() if name in error.accepts)
        raise SpecError(
            len(spec) if ended else error.token, f"expected {wanted}, but {found}"
        ) from None


def words(syntax: Syntax) -> list[Token]:
    return [child for child in syntax.children if isinstance(child, Token)]


def branches(syntax: Syntax) -> list[Syntax]:
    return [child for child in syntax.children if isinstance(child, Tree)]
