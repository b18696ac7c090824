"""A MkDocs hook that brings the rest of the repository into the manual's site.

Links to the repository's own files are relative, so that they work on GitHub. A site holds only
docs/, so each linked file or folder gets a page under source/. The Markdown files at the root
become pages too, so that their links are checked. A link to nothing is left for MkDocs to report.
"""

import json
import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

# The path in a relative link, without its anchor.
LINK = re.compile(r"(?<=\]\()[^):#\s]+(?=[)#])")
ROOT_PAGES = {
    "README.md": "overview.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    docs = Path(config.docs_dir).resolve()
    sources = {page.src_uri: docs / page.src_uri for page in files.documentation_pages()}
    for name, uri in ROOT_PAGES.items():
        sources[uri] = docs.parent / name
        files.append(File.generated(config, uri, content=sources[uri].read_text(encoding="utf-8")))

    for page in files.documentation_pages():
        text = page.content_string
        for link in set(LINK.findall(text)):
            target = (sources[page.src_uri].parent / link).resolve()
            if target.exists():
                uri = _place_in_site(target, files, config)
                new_link = os.path.relpath(uri, Path(page.src_uri).parent)
                text = re.sub(rf"(?<=\]\(){re.escape(link)}(?=[)#])", new_link, text)
        page.content_string = text
    return files


def on_post_build(config: MkDocsConfig) -> None:
    """Take the pages of source out of the search, where they would crowd out the manual's own."""
    path = Path(config.site_dir, "search", "search_index.json")
    index = json.loads(path.read_text(encoding="utf-8"))
    index["docs"] = [one for one in index["docs"] if not one["location"].startswith("source/")]
    path.write_text(json.dumps(index), encoding="utf-8")


def _place_in_site(target: Path, files: Files, config: MkDocsConfig) -> str:
    """Return where the site has a file or folder, and add a page for one that it lacks."""
    docs = Path(config.docs_dir).resolve()
    if target.is_relative_to(docs):
        return str(target.relative_to(docs))
    name = str(target.relative_to(docs.parent))
    uri = ROOT_PAGES.get(name, f"source/{name}.md")
    if uri not in files.src_uris:
        files.append(File.generated(config, uri, content=_listing(target, name)))
    return uri


def _listing(target: Path, name: str) -> str:
    """A page with a file's text, or with the names in a folder."""
    if target.is_dir():
        text = "\n".join(sorted(path.name for path in target.glob("[!_.]*")))
    else:
        text = target.read_text(encoding="utf-8")
    return f"# `{name}`\n\n````text\n{text}\n````\n"
