"""Writes sheets as an Excel workbook (ECMA-376), as a stream.

The usual libraries first write every sheet to a temporary file, which for a month of readings puts hundreds of
megabytes on the SD card. Text is always an inline string here, so no cell can be a formula.
"""

import io
import re
from collections.abc import Iterator, Sequence
from datetime import date, tzinfo
from html import escape
from itertools import chain, repeat
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from wakepost_gateway.history.export.sheet import (
    Batch,
    Column,
    Sheet,
    convert_cells,
    shared_offset,
    utc_offset,
)

# Past either limit, rows go on a further worksheet.
MAX_ROWS = 1_000_000  # Excel's limit is 1,048,576.
MAX_BYTES = 1_000_000_000  # It keeps each within the limits of a plain zip file.
DAY_ZERO = date(1899, 12, 30)
UNIX_EPOCH_DAY = (date(1970, 1, 1) - DAY_ZERO).days
EMPTY_CELL = "<c/>"
TIME_STYLE, DAY_STYLE, HEADER_STYLE = 1, 2, 3  # Positions in the `cellXfs` of `_STYLES`.

_DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f"{_SCHEMAS}/spreadsheetml/2006/main"
_RELATIONSHIPS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_CONTENT_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"
_STYLES = (
    f'<styleSheet xmlns="{_MAIN}"><numFmts><numFmt numFmtId="164" formatCode="yyyy-mm-dd hh:mm:ss"/>'
    '<numFmt numFmtId="165" formatCode="yyyy-mm-dd"/></numFmts><fonts>'
    '<font><sz val="11"/><name val="Calibri"/></font><font><b/><sz val="11"/><name val="Calibri"/></font></fonts>'
    '<fills><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill></fills>'
    "<borders><border/></borders><cellStyleXfs><xf/></cellStyleXfs><cellXfs><xf/>"
    '<xf numFmtId="164" applyNumberFormat="1"/><xf numFmtId="165" applyNumberFormat="1"/>'
    '<xf fontId="1" applyFont="1"/></cellXfs>'
    '<cellStyles><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>'
)
# What XML cannot hold is written as _xHHHH_, and so is the start of text that already looks like that.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


class _Output(io.RawIOBase):
    """A file that cannot seek, which makes `ZipFile` write each part in one pass."""

    def __init__(self) -> None:
        self._written = bytearray()

    def write(self, data: Any) -> int:
        self._written += data
        return len(data)

    def take(self) -> bytes:
        data, self._written = bytes(self._written), bytearray()
        return data


def write_workbook(sheets: list[Sheet], zone: tzinfo | None) -> Iterator[bytes]:
    output, names = _Output(), list[str]()
    with ZipFile(output, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for sheet in sheets:
            first, batch = len(names), next(sheet.batches, None)
            while batch is not None or len(names) == first:
                names.append(sheet.name if len(names) == first else f"{sheet.name} {len(names) - first + 1}")
                with archive.open(f"xl/worksheets/sheet{len(names)}.xml", "w") as part:
                    size, rows = part.write(_worksheet_start(sheet.columns).encode()), 0
                    while batch is not None and (not batch or (rows < MAX_ROWS and size < MAX_BYTES)):
                        if batch:
                            size += part.write(_rows(sheet.columns, batch, zone).encode())
                            rows += len(batch[sheet.columns[0]])
                        yield output.take()
                        batch = next(sheet.batches, None)
                    part.write(b"</sheetData></worksheet>")
        for path, xml in _other_parts(names).items():
            archive.writestr(path, _DECLARATION + xml)
    yield output.take()


def _worksheet_start(columns: list[Column]) -> str:
    """A spreadsheet's dates have no time zone, so each time is followed by a column with its offset from UTC."""
    titles = [
        (column.title, f"{column.title}_utc_offset")[: 1 + (column.kind == "time")] for column in columns
    ]
    header = "".join(_text_cell(title, HEADER_STYLE) for title in chain(*titles))
    return (
        f'{_DECLARATION}<worksheet xmlns="{_MAIN}"><sheetViews><sheetView workbookViewId="0">'
        '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/></sheetView></sheetViews>'
        f'<cols><col min="1" max="{sum(map(len, titles))}" width="20" customWidth="1"/></cols>'
        f"<sheetData><row>{header}</row>"
    )


def _rows(columns: list[Column], batch: Batch, zone: tzinfo | None) -> str:
    texts = {
        column: _time_cells(cells, zone) if column.kind == "time" else convert_cells(cells, _cell)
        for column, cells in batch.items()
    }
    rows = zip(*[texts.get(column, repeat(EMPTY_CELL)) for column in columns], strict=False)
    return f"<row>{'</row><row>'.join(map(''.join, rows))}</row>"


def _time_cells(times: Sequence[Any], zone: tzinfo | None) -> list[str]:
    def cells(some: Sequence[float], offset_s: int, offset: str) -> list[str]:
        shift_s, end = offset_s + UNIX_EPOCH_DAY * 86_400, f"</v></c>{_text_cell(offset)}"
        return [f'<c s="{TIME_STYLE}"><v>{(time + shift_s) / 86_400:.9f}{end}' for time in some]

    if (shared := shared_offset(times, zone)) is not None:
        return cells(times, *shared)
    return [2 * EMPTY_CELL if time is None else cells([time], *utc_offset(time, zone))[0] for time in times]


def _cell(value: object) -> str:
    if isinstance(value, str):
        return _text_cell(value)
    if isinstance(value, date):
        return f'<c s="{DAY_STYLE}"><v>{(value - DAY_ZERO).days}</v></c>'
    return EMPTY_CELL if value is None else f"<c><v>{value}</v></c>"


def _text_cell(text: str, style: int = 0) -> str:
    content = escape(_UNWRITABLE.sub(lambda match: f"_x{ord(match[0]):04X}_", text), quote=False)
    space = ' xml:space="preserve"' if text != text.strip() else ""
    return f'<c s="{style}" t="inlineStr"><is><t{space}>{content}</t></is></c>'


def _other_parts(names: list[str]) -> dict[str, str]:
    parts = [("worksheet", f"worksheets/sheet{number}.xml") for number in range(1, len(names) + 1)]
    parts.append(("styles", "styles.xml"))
    sheets = "".join(f'<sheet name="{name}" sheetId="{n}" r:id="rId{n}"/>' for n, name in enumerate(names, 1))
    content_types = "".join(
        f'<Override PartName="/xl/{path}" ContentType="{_CONTENT_TYPE}.{kind}+xml"/>'
        for kind, path in [("sheet.main", "workbook.xml"), *parts]
    )
    return {
        "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types"><Default Extension="rels" '
        f'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>{content_types}</Types>',
        "_rels/.rels": _relationships([("officeDocument", "xl/workbook.xml")]),
        "xl/_rels/workbook.xml.rels": _relationships(parts),
        "xl/workbook.xml": f'<workbook xmlns="{_MAIN}" xmlns:r="{_RELATIONSHIPS}">'
        f"<bookViews><workbookView/></bookViews><sheets>{sheets}</sheets></workbook>",
        "xl/styles.xml": _STYLES,
    }


def _relationships(parts: list[tuple[str, str]]) -> str:
    items = "".join(
        f'<Relationship Id="rId{number}" Type="{_RELATIONSHIPS}/{kind}" Target="{path}"/>'
        for number, (kind, path) in enumerate(parts, 1)
    )
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{items}</Relationships>'
