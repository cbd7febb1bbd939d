"""Source lines in the PTX, for profilers and compute-sanitizer."""

from __future__ import annotations

import os
import re

from inbounds.codegen.writer import Module
from inbounds.support.location import Location


class LineTable:
    def __init__(self, module: Module, entry: str, where: Location) -> None:
        self.module, self.numbers = module, dict[str, str]()
        file = self._file(where)
        unit = self._node(
            f'distinct !DICompileUnit(language: DW_LANG_Python, file: {file}, producer: "inbounds", '
            "isOptimized: true, emissionKind: DebugDirectivesOnly)"
        )
        self.function = self._node(
            f'distinct !DISubprogram(name: "{entry}", scope: {file}, file: {file}, line: {where.lineno}, '
            f"type: !DISubroutineType(types: !{{}}), spFlags: DISPFlagDefinition, unit: {unit})"
        )
        version = self._node('!{i32 2, !"Debug Info Version", i32 3}')
        module.definitions["lines"] = f"!llvm.dbg.cu = !{{{unit}}}\n!llvm.module.flags = !{{{version}}}"

    def _node(self, text: str) -> str:
        if text not in self.numbers:
            name = self.numbers[text] = f"!{len(self.numbers)}"
            self.module.definitions[name] = f"{name} = {text}"
        return self.numbers[text]

    def _file(self, where: Location) -> str:
        # The assembler takes only printable ASCII in a name, and no quotation mark even if it is escaped.
        plain = re.sub(r'[^ -~]|"', "?", os.path.abspath(where.filename))
        folder, name = ("\\" + part.encode().hex("\\") for part in os.path.split(plain))
        return self._node(f'!DIFile(filename: "{name}", directory: "{folder}")')

    def attachment(self, where: Location) -> str:
        """The `!dbg` suffix of an instruction.

        An inlined helper's code gets the helper's own file and line.
        """
        scope = self._node(
            f"!DILexicalBlockFile(scope: {self.function}, file: {self._file(where)}, discriminator: 0)"
        )
        position = f"!DILocation(line: {where.lineno}, column: {where.start + 1}, scope: {scope})"
        return f", !dbg {self._node(position)}"
