"""A project outside the checkout builds and runs on the last commit, with each build system."""

import hashlib
import os
import shlex
import shutil
from pathlib import Path

import pytest
from toolchain import NVCC, ROOT, TOOLKIT, run

LIBRARY_ONLY = ["-Dtests=disabled", "-Dexamples=disabled", "-Dtools=disabled", "-Dpython=disabled"]

# Host code must not need nvcc.
os.environ.update(CUDA_PATH=str(TOOLKIT), CUDACXX="/no/nvcc", CMAKE_CXX_COMPILER_LAUNCHER=shutil.which("ccache") or "")

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
needs_cmake = pytest.mark.skipif(shutil.which("cmake") is None, reason="needs cmake")
needs_pkg_config = pytest.mark.skipif(shutil.which("pkg-config") is None, reason="needs pkg-config")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    clone = tmp_path_factory.mktemp("clone")
    run("git", "clone", ROOT, clone)
    run("git", "-C", clone, "tag", "consumed")
    return clone


@pytest.fixture(scope="module")
def archive(repository, tmp_path_factory):
    build = tmp_path_factory.mktemp("dist")
    run("meson", "setup", build, repository, *LIBRARY_ONLY)
    run("meson", "dist", "-C", build, "--no-tests")
    return next(build.glob("meson-dist/berth-*.tar.xz"))


@pytest.fixture(scope="module")
def prefix(archive, tmp_path_factory):
    """Holds what the archive installs."""
    source, build, destination = (tmp_path_factory.mktemp(name) for name in ("source", "build", "prefix"))
    run("tar", "-xf", archive, "-C", source, "--strip-components=1")
    run("meson", "setup", build, source, f"--prefix={destination}", "--libdir=lib", "-Doptimization=0", *LIBRARY_ONLY)
    run("meson", "install", "-C", build)
    return destination


@pytest.fixture
def project(tmp_path_factory):
    """Each test gets the same path, so that those that compile berth share the compiler's cache."""
    directory = tmp_path_factory.getbasetemp() / "consumer"
    shutil.rmtree(directory, ignore_errors=True)
    return shutil.copytree(Path(__file__).parent / "consumer", directory)


def check_installed_program(project):
    """It must find the library without its build directory, and install none of berth's headers."""
    shutil.rmtree(project / "build")
    assert run(project / "prefix/bin/consumer") == "42\n"
    assert not list((project / "prefix").rglob("*.h*"))


def check_with_meson(project, *options):
    run("meson", "setup", project / "build", project, f"--prefix={project}/prefix", *options)
    run("meson", "compile", "-C", project / "build")
    assert run(project / "build/consumer") == "42\n"
    run("meson", "install", "-C", project / "build")
    check_installed_program(project)


def check_with_wrap(project, wrap):
    (project / "subprojects").mkdir()
    provide = "[provide]\ndependency_names = berth, berth-legacy\n"
    (project / "subprojects/berth.wrap").write_text(f"{wrap}\n{provide}", encoding="utf-8")
    check_with_meson(project, "-Dcpp_std=c++17")


def configure_with_cmake(project, *options):
    run("cmake", "-S", project, "-B", project / "build", "-GNinja", f"--install-prefix={project}/prefix", *options)


def check_with_cmake(project, option):
    configure_with_cmake(project, option, "-DCMAKE_CXX_STANDARD=17")
    run("cmake", "--build", project / "build")
    assert run(project / "build/consumer") == "42\n"
    run("cmake", "--install", project / "build")
    check_installed_program(project)


def test_meson_wrap_of_the_archive(project, archive):
    check_with_wrap(
        project,
        f"[wrap-file]\ndirectory = {archive.name.removesuffix('.tar.xz')}\nsource_url = {archive.as_uri()}\n"
        f"source_filename = {archive.name}\nsource_hash = {hashlib.sha256(archive.read_bytes()).hexdigest()}",
    )


def test_meson_wrap_of_a_git_url(project, repository, archive):
    directory = archive.name.removesuffix(".tar.xz")
    check_with_wrap(project, f"[wrap-git]\ndirectory = {directory}\nurl = {repository.as_uri()}\nrevision = consumed")


@needs_pkg_config
def test_meson_install_and_pkg_config(project, prefix):
    check_with_meson(project, f"--pkg-config-path={prefix}/lib/pkgconfig")


@needs_cmake
def test_meson_install_and_find_package(project, prefix):
    check_with_cmake(project, f"-DCMAKE_PREFIX_PATH={prefix}")


@needs_pkg_config
@pytest.mark.skipif(not NVCC, reason="needs nvcc")
def test_nvcc_accepts_the_flags_of_pkg_config(project, prefix):
    flags = shlex.split(run("pkg-config", f"--with-path={prefix}/lib/pkgconfig", "--cflags", "--libs", "berth-legacy"))
    host_compiler = [flag for flag in NVCC if flag.startswith("-ccbin")]
    run(NVCC[0], *host_compiler, "-std=c++17", "-x", "cu", project / "main.cpp", *flags, "-o", project / "consumer")
    assert run(project / "consumer") == "42\n"


@needs_cmake
@pytest.mark.parametrize(
    ("runtime", "expected"), [("Static", ["libcudart_static.a"]), ("Shared", ["libcudart.so"]), ("None", [])]
)
def test_cmake_cuda_runtime_library_is_respected(project, prefix, runtime, expected):
    if runtime == "Shared" and not list(TOOLKIT.glob("lib*/libcudart.so")):
        pytest.skip("needs libcudart.so")
    configure_with_cmake(project, f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CUDA_RUNTIME_LIBRARY={runtime}")
    rules = (project / "build/build.ninja").read_text(encoding="utf-8")
    assert [library for library in ("libcudart_static.a", "libcudart.so") if library in rules] == expected


@needs_cmake
def test_fetchcontent_of_the_archive(project, archive):
    check_with_cmake(project, f"-DFETCH=URL;{archive}")


@needs_cmake
def test_fetchcontent_of_a_git_url(project, repository):
    check_with_cmake(project, f"-DFETCH=GIT_REPOSITORY;{repository.as_uri()};GIT_TAG;consumed")
