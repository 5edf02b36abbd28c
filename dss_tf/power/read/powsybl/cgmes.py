"""Pack a CGMES model for pypowsybl, and list the equipment that it must not drop."""

import io
import re
import zipfile
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote_plus
from xml.etree.ElementTree import iterparse

from dss_tf.errors import InputError

MAX_DEPTH, MAX_BYTES = 5, 1_000_000_000
RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
FACTS = re.compile(r"Terminal\.(ConductingEquipment|connected|\w+Node)$|Equipment\.(inService)$")
# These carry no power of their own. An injection at the boundary becomes part of its line.
PASSIVE = re.compile(
    r"BusbarSection|Junction|Connector|Ground\w*|PetersenCoil|SurgeArrester|WaveTrap|"
    r"EquivalentInjection"
)


def gather(file: Path | zipfile.Path, archive: zipfile.ZipFile, depth: int = 0) -> int:
    """Put a model's profiles side by side, since each often comes in an archive of its own."""
    if file.name.startswith((".", "__")) or depth > MAX_DEPTH:
        return 0
    if isinstance(file, zipfile.Path) and file.is_dir():
        return sum(gather(member, archive, depth + 1) for member in file.iterdir())
    if file.suffix.lower() not in (".zip", ".xml"):
        return 0
    with file.open("rb") as stream:
        content = stream.read(MAX_BYTES + 1)
    if len(content) + sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise InputError(f"It unpacks to more than the limit of {MAX_BYTES // 10**6:,} MB.")
    if file.suffix.lower() == ".zip":
        members = zipfile.Path(io.BytesIO(content)).iterdir()
        return sum(gather(member, archive, depth + 1) for member in members)
    if file.name in archive.namelist():
        raise InputError(f"It holds {file.name} twice. Keep one model alone.")
    archive.writestr(file.stem + ".xml", content)
    return len(content)


def live_equipment(path: Path) -> dict[str, str]:
    """The class of each piece in service that has a connected terminal, and no two on one node."""
    classes, facts = dict[str, str](), defaultdict[str, dict[str, str]](dict)
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            for _, item in iterparse(archive.open(name)):
                if found := item.get(RDF + "ID") or item.get(RDF + "about"):
                    own, kind = bare_id(unquote_plus(found)), item.tag.rpartition("}")[2]
                    classes[own] = classes.get(own, kind) if kind == "Equipment" else kind
                    for child in item:
                        if fact := FACTS.search(child.tag):
                            value = child.get(RDF + "resource") or (child.text or "").strip()
                            facts[own][fact[1] or fact[2]] = bare_id(unquote_plus(value))
                    item.clear()
    terminals = defaultdict(list)
    for terminal in facts.values():
        terminals[terminal.get("ConductingEquipment", "")].append(terminal)
    live = {}
    for own, ends in terminals.items():
        nodes = {end.get("TopologicalNode", end.get("ConnectivityNode")) for end in ends}
        is_on = any(end.get("connected") != "false" for end in ends)
        is_on &= facts[own].get("inService") != "false" and (len(ends) == 1 or len(nodes) > 1)
        if is_on and own in classes and not PASSIVE.fullmatch(classes[own]):
            live[own] = classes[own]
    return live


def bare_id(text: str) -> str:
    return text.rpartition("#")[2].removeprefix("urn:uuid:").lstrip("_")
