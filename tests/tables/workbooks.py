"""Small workbooks for the tests, from a dict of sheets. A name that starts with _ is hidden."""

import io
import zipfile
from xml.sax.saxutils import escape

import pytest

ODS_SPACES = " ".join(
    f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
    for name in ("office", "table", "text", "style", "calcext")
)


def zipped(parts):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()


def unzipped(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def edited(content, old, new):
    parts = unzipped(content)
    assert any(old.encode() in part for part in parts.values())
    return zipped({name: part.replace(old.encode(), new.encode()) for name, part in parts.items()})


def xlsx(sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name.startswith("_") else "visible"
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def xls(sheets):
    book = pytest.importorskip("xlwt").Workbook()
    for name, rows in sheets.items():
        sheet = book.add_sheet(name)
        sheet.visibility = int(name.startswith("_"))
        for i, row in enumerate(rows):
            for j, value in enumerate(row):
                if value in ("#DIV/0!", "#REF!"):
                    sheet.row(i).set_cell_error(j, value)
                elif value is not None:
                    sheet.write(i, j, value)
    book.save(file := io.BytesIO())
    return file.getvalue()


def ods_cell(value):
    if value is None:
        return "<table:table-cell/>"
    if not isinstance(value, str):
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'
    if value.startswith("="):
        return f'<table:table-cell table:formula="of:{value}"/>'
    error = ' office:string-value="" calcext:value-type="error"' * value.startswith("#")
    lines = "".join(f"<text:p>{escape(line)}</text:p>" for line in value.splitlines())
    return f'<table:table-cell office:value-type="string"{error}>{lines}</table:table-cell>'


def ods(sheets):
    tables = "".join(
        f'<table:table table:name="{name}" table:style-name="{name[0]}">'
        + "".join(f"<table:table-row>{''.join(map(ods_cell, r))}</table:table-row>" for r in rows)
        + "</table:table>"
        for name, rows in sheets.items()
    )
    content = (
        f"<office:document-content {ODS_SPACES}><office:automatic-styles>"
        '<style:style style:name="_" style:family="table">'
        '<style:table-properties table:display="false"/></style:style></office:automatic-styles>'
        f"<office:body><office:spreadsheet>{tables}</office:spreadsheet></office:body>"
        "</office:document-content>"
    )
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped({"mimetype": kind, "META-INF/manifest.xml": "<a/>", "content.xml": content})


WRITERS = {"a.xlsx": xlsx, "a.xls": xls, "a.ods": ods}
