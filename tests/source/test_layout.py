"""The layers' include order, and the list of sources."""

import re

import pytest
from toolchain import LAYERS, PUBLIC_HEADERS, ROOT


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_includes_only_itself_and_earlier_layers(layer):
    """A private header is named from the root, in quotes, and only compiled code may include one."""
    for path in (ROOT / layer).glob("**/*.[hc]*"):
        text = path.read_text(encoding="utf-8")
        private_layers = re.findall(r'#include "(\w+)/', text)
        is_public = str(path.relative_to(ROOT / layer)) in PUBLIC_HEADERS
        assert not (private_layers and is_public), f"{path} includes a private header"
        public_layers = [PUBLIC_HEADERS[header] for header in re.findall(r"#include <(berth/.*)>", text)]
        for included_layer in private_layers + public_layers:
            assert LAYERS.index(included_layer) <= LAYERS.index(layer), f"{path} includes from {included_layer}"


def test_sources_txt_lists_every_source():
    sources = {str(path.relative_to(ROOT)) for layer in LAYERS for path in (ROOT / layer).glob("**/*.cpp")}
    backends = {"platform/hip.cpp", "platform/openmp.cpp"}
    assert sources - backends == set((ROOT / "sources.txt").read_text(encoding="utf-8").split())
