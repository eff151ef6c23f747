from .._core.progress import Style as Style


def Progress(style: Style) -> Style:
    return style
