import re
from types import SimpleNamespace

import pytest
from markupsafe import Markup

from perturb.saved import SavedResults


def _first_screen(data):
    """The text of the top of the page."""
    html = SavedResults(data)._page.html.partition('<header id="summary">')[2]
    html = html.partition("</header>")[0]

    def texts(pattern, within=html):
        return [Markup(found).striptags() for found in re.findall(pattern, within, re.DOTALL)]

    headlines = [
        SimpleNamespace(
            label=texts("<dt>(.*?)</dt>", each)[0],
            value=texts("<strong>(.*?)</strong>", each)[0],
            doubt="".join(texts('"flag">(.*?)</span>', each)),
            note=texts('"note">(.*?)</dd>', each)[0],
        )
        for each in re.findall("<div>.*?</div>", html, re.DOTALL)
    ]
    return SimpleNamespace(
        text=Markup(html).striptags(),
        noise=texts("<strong>(.*?)</strong>")[0],
        question=texts('"asked">.*?</strong>(.*?)(?:<a |</p>)')[0],
        headlines=headlines,
        advice=texts("<li>(.*?)</li>"),
    )


@pytest.fixture
def first_screen():
    """From the content of results.json to the parts of the top of its page."""
    return _first_screen


@pytest.fixture
def advice():
    """From the content of results.json to all its advice."""
    return lambda data: " ".join(_first_screen(data).advice)
