"""`import mindspore` gives cellc's frontend. A real MindSpore, being a package, is found before this file."""

from cellc.frontend.api.modules import install

install()
