"""Each block of code in the manual compiles alone, and each link has a target."""

import re

import pytest
from toolchain import NVCC, RMM_FLAGS, ROOT, check_syntax, compile_cuda

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def find_snippets(language):
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for match in re.finditer(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            line_number = text.count("\n", 0, match.start()) + 1
            yield pytest.param(match[1], id=f"{page.name}:{line_number}")


@pytest.mark.parametrize("code", list(find_snippets("python")))
def test_python_snippet_compiles(code):
    assert compile(code, "docs", "exec").co_names


@pytest.mark.parametrize("code", list(find_snippets("cpp")))
def test_cpp_snippet_compiles(code):
    check_syntax(code, "-Wall", "-Werror")


@pytest.mark.skipif(not NVCC, reason="needs nvcc")
@pytest.mark.parametrize("code", list(find_snippets("cuda")))
def test_cuda_snippet_compiles(code, tmp_path):
    uses_rmm = "<rmm/" in code
    if uses_rmm and not RMM_FLAGS:
        pytest.skip("needs RMM")
    compile_cuda(code, tmp_path, *(RMM_FLAGS if uses_rmm else []))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_have_targets(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!http)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
