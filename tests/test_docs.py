import re
import shutil
import subprocess
import sys

import pytest

from tests.helpers import MODEL, ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (target := page.parent / path if path else page).exists()
        assert not anchor or anchor in anchors_of(target)


def test_the_refresh_recipe_fails_with_its_training_and_leaves_the_live_model(tmp_path):
    [recipe] = re.findall(r"(?s)## The daily refresh.*?```sh\n(.*?)```", (ROOT / "docs/recommending.md").read_text())
    (tmp_path / "live").symlink_to(old := shutil.copytree(MODEL, tmp_path / "runs/2001-01-01/model"))
    done = subprocess.run(["sh", "-c", recipe.replace("python", sys.executable)], cwd=tmp_path, capture_output=True)
    assert (done.returncode, b"there is no file at LOG" in done.stderr) == (1, True)
    assert (tmp_path / "live").resolve() == old
