"""Installs the last commit in each documented way, as a new user would. Needs `--install`.

It needs GCC, Clang, git and a package index, and keeps several builds of torch under `build/`.
"""

import shutil
import subprocess
import zipfile

import pytest

from tests.cuda import builds
from tests.install.environments import BUILD_TOOLS, DEPENDENCIES, ROOT, Environment, oldest

USUAL = ["torch==2.13.0"]
VERSIONS = {"usual": USUAL, "newest": [], "oldest": oldest(DEPENDENCIES)}
BRIEFLY = ("--epochs", "1")


@pytest.fixture(scope="module", autouse=True)
def asked_for(request):
    if not request.config.getoption("install"):
        pytest.skip("takes a quarter of an hour: ask for it with --install")


def clone(folder):
    path = folder / "a checkout"
    subprocess.run(["git", "clone", "-q", ROOT, path], check=True)
    return path


def compilers_of(user, folder=None):
    """The compiler versions recorded in the CPU module's .comment section."""
    [module] = (folder or user.packages).glob("_fastgraph_cpu.*.so")
    return subprocess.check_output(["readelf", "-p", ".comment", module], text=True)


@pytest.fixture
def user(tmp_path):
    return Environment(tmp_path, USUAL)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the sdist under build isolation, with GCC, and with nvcc where there is one."""
    folder = tmp_path_factory.mktemp("wheel")
    builder = Environment(folder, USUAL)
    builder.install("build")
    builder.python("-m", "build", "--outdir", folder, clone(folder), CXX="g++")
    [path] = folder.glob("*.whl")
    return path


def test_what_the_wheel_holds(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    tracked = subprocess.check_output(
        ["git", "ls-tree", "-r", "--name-only", "HEAD", "fastgraph", "models"], cwd=ROOT, text=True
    )
    assert {n for n in names if "/" in n and ".dist-info/" not in n} == set(tracked.split())
    assert "fastgraph/py.typed" in names and "models/__init__.py" not in names
    modules = ["_fastgraph_cpu", *([] if builds.why_no_toolkit() else ["_fastgraph_cuda"])]
    assert sorted(n.split(".")[0] for n in names if "/" not in n) == modules


@pytest.mark.parametrize("versions", VERSIONS)
def test_one_wheel_under_any_torch(tmp_path, wheel, versions):
    user = Environment(tmp_path, VERSIONS[versions])
    user.install("--no-index", wheel)
    print(found := user.python("-m", "fastgraph"))
    assert ("not built" in found) == bool(builds.why_no_toolkit())
    assert "clang" not in compilers_of(user)
    user.train(*BRIEFLY)


def test_a_git_url_with_clang_and_no_cuda(user):
    user.install(f"git+{ROOT.as_uri()}", CXX="clang++", FASTGRAPH_BUILD_CUDA="0")
    assert "clang" in compilers_of(user) and not list(user.packages.glob("_fastgraph_cuda*"))
    user.train(*BRIEFLY)


def test_editable_and_offline_with_the_oldest_build_tools(user, tmp_path):
    checkout = clone(tmp_path)
    user.install(*BUILD_TOOLS, *oldest(BUILD_TOOLS))
    no_network = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*no_network, "true"]).returncode:
        no_network = []
    options = ["--no-index", "--no-build-isolation", "-e", checkout]
    user.install(*options, under=no_network, FASTGRAPH_BUILD_CUDA="0")
    assert str(checkout) in user.python("-c", "import fastgraph; print(fastgraph.__file__)")
    user.train(*BRIEFLY)
    assert_user_modules_named_models_come_first(user)


def test_the_readmes_first_line(user, tmp_path):
    checkout = clone(tmp_path)
    user.install(".", cwd=checkout, FASTGRAPH_BUILD_CUDA="0")
    assert user.train(cwd=checkout)["test"]["fault"]["accuracy"] > 0.9
    assert not subprocess.check_output(["git", "status", "--porcelain"], cwd=checkout)


def test_with_no_compiler(user, tmp_path):
    said = user.install(clone(tmp_path), succeeds=False, PATH=str(user.prefix / "bin"))
    print(said)
    assert "needs a C++17 compiler" in said and "apt install g++" in said


def assert_user_modules_named_models_come_first(user):
    layouts = [
        {"models.py": "models"},
        {"models/__init__.py": "models", "models/train.py": "models.train"},
        {f"models/{name}.py": f"models.{name}" for name in ("train", "data", "mine")},
    ]
    for number, files in enumerate(layouts):
        project = user.home / f"project{number}"
        for file, module in files.items():
            (project / file).parent.mkdir(parents=True, exist_ok=True)
            (project / file).write_text("OWNER = 'user'\n")
            assert user.python("-c", f"from {module} import OWNER", cwd=project) == ""
        assert "--epochs" in user.python("-P", "-m", "models.train", "--help", cwd=project)


def test_user_modules_named_models_come_first(user, wheel):
    user.install("--no-index", wheel)
    assert_user_modules_named_models_come_first(user)
