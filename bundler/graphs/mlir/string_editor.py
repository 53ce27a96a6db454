"""Classify and edit the names and strings in MLIR text and bytecode."""

import re
from functools import cache

from bundler.graphs.clean.settings import SettingEditor
from bundler.graphs.formats import EditFunction, PrivateName
from bundler.model.regex import LazyRegex

# MLIR keywords, which are never passed to the redactor.
_KEYWORDS = """across algorithm applies array at attributes batching_dims builtin call callsite
    complex cond contracting_dims dense dialect_resources dim dim_numbers dimensions dims do false
    func function_type fused high index init interior lhs_dilate loc low main module nested pad
    precision private public reducer return reverse rhs_dilate sizes stablehlo stride sym_name
    tensor to true tuple unknown value vector window __elided__"""
KNOWN_DIALECTS = ("arith", "builtin", "chlo", "func", "sdy", "stablehlo", "vhlo")
RESERVED_WORD = LazyRegex(
    "|".join(_KEYWORDS.split())
    + r"|[a-z]?|(?:[su]?i|b?f)\d+"  # a dimension label or an element type
    + r"|(?:arg|bb|c|cst|iterArg|loc)[\d_]*"  # names that the printer generates
    + rf"|(?:{'|'.join(KNOWN_DIALECTS)})\.[a-z_\d]+"  # an operation
)

SYMBOL_KEY = "sym_name"
_SYMBOL_KEYS = (SYMBOL_KEY, "callee", "decomposition")
CALLEE_KEYS = ("callee", "decomposition", "called_computations")
NAME_KEYS = ("arg_info", "result_info", "op_name", "op_type", "source_file")
CONFIG_KEYS = ("backend_config", "infeed_config", "outfeed_config")

# Attributes whose integers are structural, such as dimensions.
DEVICE_LIST_KEYS = ("replica_groups", "source_target_pairs")
STRUCTURE_KEY = LazyRegex(
    r"""(?: ^|_ ) (?: axes | dilations? | dimensions | dims | layouts? | padding | permutation
                    | reversal | shape | sizes | strides ) (?: _|$ )
    | ^(?: start|limit )_indices$ | ^fft_length$ | ^replica_groups$ | ^source_target_pairs$""",
    re.VERBOSE,
)

_HLO_OPCODES = {
    "broadcast-in-dim": "broadcast",
    "case": "conditional",
    "const": "constant",
    "dot-general": "dot",
    "if": "conditional",
    "literal": "constant",
    "optimization-barrier": "opt-barrier",
    "return": "tuple",
}


@cache
def to_hlo_opcode(operation_name: str) -> str:
    """Convert an MLIR name such as `stablehlo.dot_general` or `vhlo.dot_general_v2` to `dot`."""
    name = re.sub(r"^.*\.|_v\d+$", "", operation_name).replace("_", "-")
    return _HLO_OPCODES.get(name, name)


class StringEditor:
    """Edits each string according to its syntactic role."""

    def __init__(self, edit: EditFunction, rename: EditFunction, dropped_content: set[str]) -> None:
        self._rename = rename
        self._setting_editor = SettingEditor(edit, dropped_content)
        self._name_editor = SettingEditor(lambda text: edit(PrivateName(text)), dropped_content)
        self.edit_keyword = cache(self._edit_keyword)
        self.edit_symbol = cache(self._edit_symbol)
        self.edit_location = cache(self._edit_location)
        self.edit_value = cache(self._edit_value)

    def _edit_keyword(self, text: str) -> str:
        """Edit a name that the compiler must recognize: an attribute key or custom call target."""
        return text if RESERVED_WORD.fullmatch(text) else self._rename(text)

    def _edit_symbol(self, text: str) -> str:
        return self._edit_keyword(PrivateName(text))

    def _edit_location(self, text: str) -> str:
        """Edit a scope, file name, function name or comment."""
        return text if RESERVED_WORD.fullmatch(text) else self._name_editor.edit_attribute("", text)

    def _edit_value(self, key: str, text: str) -> str:
        if key in _SYMBOL_KEYS:
            return self.edit_symbol(text)
        if key.endswith(NAME_KEYS):
            return self.edit_location(text)
        if key.endswith(CONFIG_KEYS):
            return self._setting_editor.edit_config(text.encode(errors="surrogateescape")).decode()
        if not key and RESERVED_WORD.fullmatch(text):
            return text
        return self._setting_editor.edit_attribute(key, text)
