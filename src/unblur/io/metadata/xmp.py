"""XMP packets: removal of previews, the provenance property, and JPEG's extended packets."""

import html
import re
from hashlib import md5
from xml.dom import minidom
from xml.parsers.expat import ExpatError

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
XMP_NOTE = "http://ns.adobe.com/xmp/note/"
UNBLUR = "urn:unblur:provenance:1"
EMPTY_PACKET = (
    f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{RDF}"/></x:xmpmeta>'.encode()
)
# Properties that hold a copy of the image, or describe data that outputs do not contain.
EXCLUDED_NAMESPACES = re.compile(
    r"http://ns\.adobe\.com/(xap/1\.0/g/img|hdr-gain-map/1\.0|xmp/note)/"
    r"|http://ns\.google\.com/photos/(1\.0/(image|depthmap|container)|dd/)"
    f"|{UNBLUR}"
)
EXCLUDED_NAMES = re.compile("Thumbnails|MotionPhoto.*|MicroVideo.*")
BASE64_IMAGE = re.compile(r"\s*(/9j/|iVBORw0KGgo)")  # the signatures of JPEG and PNG


def remove_previews(packet: bytes | None) -> bytes | None:
    """``packet`` without embedded images or an earlier provenance record.

    A malformed packet cannot be edited, so it is dropped if it appears to contain either.
    """
    if not packet:
        return None
    document = _parse_packet(packet)
    if document is None:
        return None if re.search(rb"/9j/|iVBORw0KGgo|Thumbnails|urn:unblur", packet) else packet
    original = _serialize(document)
    for element in document.getElementsByTagName("*"):
        for attribute in list(element.attributes.values()):
            if _is_excluded(attribute.namespaceURI, attribute.localName, attribute.value):
                element.removeAttribute(attribute.name)
        text = "".join(n.data for n in element.childNodes if isinstance(n, minidom.Text))
        if _is_excluded(element.namespaceURI, element.localName, text):
            _detach(element)
    for description in _get_descriptions(document):
        names = (name for name, _ in description.attributes.items())
        has_attributes = any(not re.match(r"xmlns|\w+:about", name) for name in names)
        if not has_attributes and not description.getElementsByTagName("*"):
            _detach(description)
    edited = _serialize(document)
    return packet if edited == original else edited


def add_provenance(packet: bytes | None, record: str | None) -> bytes | None:
    """``packet`` with ``record`` as a further property; unchanged if it is malformed."""
    if record is None:
        return packet
    return merge_packets(packet, _make_packet("unblur", UNBLUR, "Provenance", record))


def get_provenance(packet: bytes | None) -> str | None:
    document = _parse_packet(packet or EMPTY_PACKET)
    descriptions = _get_descriptions(document) if document else []
    return next(filter(None, (d.getAttributeNS(UNBLUR, "Provenance") for d in descriptions)), None)


def merge_packets(packet: bytes | None, extension: bytes) -> bytes | None:
    """``packet`` with the properties of ``extension``; unchanged if either is malformed."""
    document, other = _parse_packet(packet or EMPTY_PACKET), _parse_packet(extension)
    if document is None or other is None:
        return packet
    for description in _get_descriptions(other):
        _move_description(description, document)
    return _serialize(document)


def split_packet(packet: bytes, max_size: int) -> tuple[bytes, bytes]:
    """A standard packet of at most ``max_size`` bytes, and the extension that it refers to."""
    if len(packet) <= max_size:
        return packet, b""
    document, extension = _parse_packet(packet), minidom.parseString(EMPTY_PACKET)
    if document is None:
        return _make_extension_reference(packet), packet
    reference_size = len(_make_extension_reference(b""))
    descriptions = sorted(_get_descriptions(document), key=lambda d: len(d.toxml()))
    while descriptions and len(_serialize(document)) + reference_size > max_size:
        _move_description(descriptions.pop(), extension)
    extension_packet = _serialize(extension)
    reference = _make_extension_reference(extension_packet)
    standard_packet = merge_packets(_serialize(document), reference) or reference
    return standard_packet if len(standard_packet) <= max_size else reference, extension_packet


def get_extension_id(extension: bytes) -> str:
    return md5(extension, usedforsecurity=False).hexdigest().upper()


def _make_extension_reference(extension: bytes) -> bytes:
    return _make_packet("xmpNote", XMP_NOTE, "HasExtendedXMP", get_extension_id(extension))


def _make_packet(prefix: str, namespace: str, name: str, value: str) -> bytes:
    attributes = f'rdf:about="" xmlns:{prefix}="{namespace}" {prefix}:{name}="{html.escape(value)}"'
    return EMPTY_PACKET.replace(b"/>", f"><rdf:Description {attributes}/></rdf:RDF>".encode())


def _parse_packet(packet: bytes) -> minidom.Document | None:
    try:
        document = minidom.parseString(packet.strip(b"\0 \r\n"))
    except ExpatError:
        return None
    return document if document.getElementsByTagNameNS(RDF, "RDF") else None


def _serialize(document: minidom.Document) -> bytes:
    """Without the XML declaration, which XMP forbids."""
    return "".join(node.toxml() for node in document.childNodes).encode()


def _get_descriptions(document: minidom.Document) -> list[minidom.Element]:
    root = document.getElementsByTagNameNS(RDF, "RDF")[0]
    return [node for node in root.childNodes if isinstance(node, minidom.Element)]


def _move_description(description: minidom.Element, destination: minidom.Document) -> None:
    ancestor = description.parentNode
    while isinstance(ancestor, minidom.Element):  # its namespace declarations must move along
        for name, value in ancestor.attributes.items():
            if name.startswith("xmlns") and not description.hasAttribute(name):
                description.setAttribute(name, value)
        ancestor = ancestor.parentNode
    destination.getElementsByTagNameNS(RDF, "RDF")[0].appendChild(description)


def _is_excluded(namespace: str | None, name: str | None, value: str) -> bool:
    return bool(
        EXCLUDED_NAMESPACES.match(namespace or "")
        or EXCLUDED_NAMES.fullmatch(name or "")
        or BASE64_IMAGE.match(value)
    )


def _detach(element: minidom.Element) -> None:
    if element.parentNode:
        element.parentNode.removeChild(element)
