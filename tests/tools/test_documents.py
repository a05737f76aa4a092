import io
import zipfile

import docx
import openpyxl
import pytest
from matplotlib.figure import Figure

from topoloom.workers.tools import extraction, read_document


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def pdf(text):
    figure = Figure()
    figure.text(0.1, 0.5, text)
    return saved(lambda file: figure.savefig(file, format="pdf"))


def word():
    document = docx.Document()
    document.add_paragraph("Stock")
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, ["wool", "12"], strict=True):
        cell.text = text
    document.add_paragraph("End")
    return saved(document.save)


def excel():
    book = openpyxl.Workbook()
    book.active.title = "Stock"
    book.active.append(["wool", None, 0])
    book.create_sheet("Orders").append([2.5])
    return saved(book.save)


@pytest.mark.parametrize(
    ("name", "make", "text"),
    [
        ("a.txt", lambda: "\ufeffcafé\r\nmill".encode(), "café\nmill"),
        ("no suffix", lambda: b"a,b", "a,b"),
        ("a.html", lambda: b"<html><body><p>Short &amp; plain</p></body></html>", "Short & plain"),
        ("A.PDF", lambda: pdf("twelve bales"), "[Page 1]\ntwelve bales"),
        ("a.docx", word, "Stock\nwool\t12\nEnd"),
        ("a.xlsx", excel, "[Sheet Stock]\nwool\t\t0\n[Sheet Orders]\n2.5"),
    ],
)
def test_each_kind_of_document_gives_its_text(host, use, name, make, text):
    host.attach(name, make())
    assert use(read_document(), name=name).text == text
    assert use(read_document()).text == text


@pytest.mark.parametrize(
    ("name", "make", "complaint"),
    [
        ("a.txt", lambda: "café".encode("utf-16"), "not UTF-8"),
        ("a.bin", lambda: b"\0\1\2", "not UTF-8"),
        ("a.txt", lambda: b" \n", "no text"),
        ("a.pdf", lambda: pdf(""), "scan"),
        ("a.pdf", lambda: pdf("cut short")[:200], "damaged"),
        ("a.docx", excel, "damaged"),
        ("a.xlsx", lambda: b"a,b", "damaged"),
    ],
)
def test_an_unreadable_document_says_why(host, use, name, make, complaint):
    host.attach(name, make())
    reply = use(read_document())
    assert reply.status == "error" and complaint in reply.text


def test_an_archive_is_measured_before_it_is_unpacked(host, use, monkeypatch):
    monkeypatch.setattr(extraction, "MAX_UNZIPPED_BYTES", 1000)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("big.xml", " " * 1001)
    host.attach("a.docx", file.getvalue())
    assert "unpacks to more than 1,000" in use(read_document()).text


def test_a_name_reaches_attachments_and_never_the_disk(host, use, tmp_path, monkeypatch):
    (tmp_path / "private.txt").write_text("not for the model")
    monkeypatch.chdir(tmp_path)
    host.attach("notes.txt", b"shared")
    for name in ("private.txt", str(tmp_path / "private.txt"), f"../{tmp_path.name}/private.txt"):
        reply = use(read_document(), name=name)
        assert reply.status == "error"
        assert "no file attachment named" in reply.text and "'notes.txt'" in reply.text


def test_an_ambiguous_name_is_refused(host, use):
    host.attach("a.txt", b"one")
    host.attach("b.txt", b"two")
    assert "Choose from: 'a.txt', 'b.txt'" in use(read_document()).text
    host.attach("a.txt", b"three")
    assert "different names" in use(read_document(), name="a.txt").text


def test_a_page_with_too_many_tags_gives_all_its_text(monkeypatch):
    row = b"<tr><td>alpha beta</td><td>12</td><td><a href='/x'>gamma</a></td></tr>"
    page = b"<html><body><table>" + row * 50 + b"</table></body></html>"
    assert "[gamma](/x)" in extraction.extract_text(page, "text/html")
    monkeypatch.setattr(extraction, "MAX_TAGS_FOR_MAIN_TEXT", 100)
    assert (
        extraction.extract_text(page, "text/html").split() == ["alpha", "beta", "12", "gamma"] * 50
    )
