"""`load` and `Result`: a run's numbers, its notes and its model."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .._core.arrays import Array
from .._core.notes import Note
from .record import Record, stored_notes
from .remarks import conclusions

if TYPE_CHECKING:
    import pandas

    from .._problems.base import Factory
    from .model import Model


class Result(Record):
    """A run as it stood when it was loaded.

    `run` and `load` return one. It keeps no file open, and reads rows only when they are asked for.

    Attributes
    ----------
    path : pathlib.Path
        The result file.
    status : str
        ``finished``, ``stopped`` (by a signal), ``diverged``, or ``running`` (also if killed).
    rounds_done : int
        The rounds that were committed.
    notes : list of Note
        What a reader should know about the run, each with a ``code`` and a ``text``.
    spec : dict
        The spec, with every default written out and every ``auto`` resolved.
    solution : tuple of numpy.ndarray
        ``x`` and ``y`` of the last centroid, which is the mean of the agents' iterates.
    x, y : array_like of shape (recorded rounds, agents, coordinates)
        Every agent's iterates. Indexing reads only what the index needs.
    iterate_rounds : numpy.ndarray
        The round of each row of `x` and `y`.
    metrics : pandas.DataFrame
        A column for each metric, indexed by round.
    initial, final : dict
        The first and the last measured value of each metric.
    by_agent : dict of pandas.DataFrame
        The metrics that are kept for each agent, with a column for each.
    descriptions : dict
        What each metric means.
    coefficients : pandas.Series
        A linear model's weights by name, in the columns' own units.
    intercept : float
        What is added to the weighted columns to give the score.
    model : dict
        The last centroid's ``calibration`` and ``site_test_auc``, once the run has ended, and the
        mean of the agents' ``buffers``.
    data : dict
        How the rows were read, split and scaled, and the checksums of data and code.
    network : dict
        The ``edges`` and ``weights`` of the mixing matrix, and its ``spectral_gap``.
    sent : pandas.DataFrame
        With `privacy` or a file for each site, what left each: ``site``, ``what``, ``to``, how many
        ``numbers``, and a ``description``. Otherwise it has no rows.
    timing : dict
        Seconds in each phase, on the ``slowest`` rank and as a ``mean`` over ranks.
    attributes : dict
        The file's own: versions, the number of ranks, and the spec as text.

    Examples
    --------
    >>> result = mpi_minimax.load("a9a.h5")
    >>> result.final["test_auc"], [note.code for note in result.notes]
    >>> result.x[-1, 0]  # the first agent's last x
    >>> result.predict("new-rows.csv")
    """

    @cached_property
    def notes(self) -> list[Note]:
        """What the run noted on its way, and then what its last numbers show."""
        return stored_notes(self) + conclusions(self)

    @cached_property
    def sent(self) -> "pandas.DataFrame":
        """What left each site, over all resumes, as if each site had a rank of its own."""
        import pandas

        group, lines = self._source.header.groups["sent"], []
        for agent, counts in enumerate(group.get("numbers", ())):
            site = self.data["sites"][agent] if "sites" in self.data else str(agent)
            entries = zip(group["what"], group["to"], counts, group["description"], strict=True)
            lines += [(site, *entry) for entry in entries if entry[2]]
        return pandas.DataFrame(lines, columns=["site", "what", "to", "numbers", "description"])

    @property
    def coefficients(self) -> "pandas.Series":
        """A linear model's weights by name, in the columns' own units."""
        return self._model().coefficients()[0]

    @property
    def intercept(self) -> float:
        """What is added to the weighted columns to give the score."""
        return self._model().coefficients()[1]

    def predict(self, rows: Any, *, factory: "Factory | None" = None) -> Array:
        """Scores new rows, which are prepared as the training rows were.

        Parameters
        ----------
        rows : path, array or pandas.DataFrame
            With the columns that the model was trained on.
        factory : callable or str, optional
            A custom problem's function, or ``file.py:function``. A result never runs code itself.

        Returns
        -------
        numpy.ndarray
            The score of each row or, after ``data.target: classes``, its likeliest class.
        """
        return self._model().answers(rows, factory)

    def predict_table(
        self, rows: Any, *, id: str | int | None = None, factory: "Factory | None" = None
    ) -> "pandas.DataFrame":
        """Scores new rows as `predict` does, and gives their ids and probabilities too.

        Parameters
        ----------
        rows, factory
            As for `predict`.
        id : str or int, optional
            The name or number of a column to copy. By default the run's own id column.

        Returns
        -------
        pandas.DataFrame
            Each row's id, ``score`` and calibrated ``probability``, as far as the run has them.
            After ``data.target: classes``, its id, its ``class`` and a ``probability_LABEL`` for
            each class.
        """
        return self._model().predict(rows, id=id, factory=factory).frame(rows)

    def _model(self) -> "Model":
        from .model import Model  # which imports the readers of data

        return Model(self)


def load(path: str | os.PathLike[str]) -> Result:
    """Opens the result of a run that has ended, was killed, or is still running.

    Parameters
    ----------
    path : str or path-like
        The result file, as given to `run`.

    Returns
    -------
    Result
        The run as of its last commit.

    Raises
    ------
    InputError
        If there is no such result, it is damaged, or a later release wrote it in another format.

    Examples
    --------
    >>> mpi_minimax.load("a9a.h5").metrics["test_auc"].plot()
    """
    return Result(path)
