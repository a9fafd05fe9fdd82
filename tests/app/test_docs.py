import json
import re
import subprocess
import sys
from pathlib import Path

from tests.app.backends import ENVIRONMENT

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_readmes_session_ends_in_a_policy_that_beats_the_papers_and_the_manuals_examples_run_on_it(local, tmp_path):
    server = local
    environment = ENVIRONMENT | {"USTAR_URL": server.url, "no_proxy": "*"}
    session = subprocess.check_output(["bash", "-ec", blocks("README.md", "sh")[1]], cwd=tmp_path, env=environment)
    assert json.loads(session).keys() == {"u", "value", "status", "version"}
    verdict = server.client.get("/v1/policies/corridor@latest").json()["verdict"]
    assert verdict["starts"]["gap"] < 0.06
    assert verdict["shocks"]["gap"] < 0.3

    for page in ("real-time", "client", "export"):
        for script in blocks(f"docs/{page}.md", "python"):
            subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    (tmp_path / "firmware/main.c").write_text(*blocks("docs/export.md", "c"))
    printed = subprocess.check_output("gcc main.c corridor.c -lm && ./a.out", shell=True, cwd=tmp_path / "firmware")
    assert printed == b"1 %.6f\n" % json.loads(session)["u"][0]


def test_the_first_problem_ends_in_a_trusted_controller_and_the_shell_examples_run(local, tmp_path):
    environment = ENVIRONMENT | {"USTAR_URL": local.url, "PATH": f"{Path(sys.executable).parent}:{ENVIRONMENT['PATH']}"}

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    (tmp_path / "cart.yaml").write_text(*blocks("docs/first-problem.md", "yaml"))
    assert re.search("status +trusted", run("bash", "-ec", "".join(blocks("docs/first-problem.md", "sh"))))
    assert run(sys.executable, "-c", *blocks("docs/first-problem.md", "python")) == "at rest at 1.0\n"
    run("bash", "-ec", *blocks("docs/command-line.md", "sh"))
    assert (tmp_path / "firmware/shelf.c").exists()


def test_every_link_leads_to_a_page_and_a_heading_and_the_readme_lists_every_page():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    for page in pages:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            linked = page.parent / (target or page.name)
            assert linked.exists(), (page, target)
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text(encoding="utf-8")) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (
                page,
                anchor,
            )
    assert all(
        f"| [{page.read_text().splitlines()[0][2:]}](docs/{page.name})" in pages[0].read_text() for page in pages[1:]
    )


def test_the_manuals_problem_and_its_error(local):
    client = local.client
    (text,), (error,) = (blocks("docs/problem-file.md", language) for language in ("yaml", "json"))
    assert client.post("/v1/problems", content=text).json()["solvers"]["neural-hjb"]["applies"]
    mistyped = client.post("/v1/problems", content=text.replace("- friction", "- fricton"))
    assert mistyped.json()["errors"] == [json.loads(error)]


def test_the_library_example(capsys):
    exec(blocks("docs/architecture.md", "python")[0], {})  # noqa: S102
    assert capsys.readouterr().out == "2175\n"
