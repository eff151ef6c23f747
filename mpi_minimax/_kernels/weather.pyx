"""Which links are up and which messages arrive, and the weights that follow."""

import numpy as np

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t

from .bits cimport next_bits, next_uniform, substream

cdef enum:
    MATCHING, LINKS, MESSAGES


@cython.final
cdef class Weather:
    """Both ends of a link make the same draws, from the key, the turn and the link.

    A turn is a round, or one repeat of its mixes. `advance` rewrites the arrays in place.

    Attributes
    ----------
    pull, push : the weights of the inward links, which are 0 where nothing is heard
    given_away : the share of its value that each agent pushes to others
    surplus : what the senders' weights bring each agent beyond that
    up : whether each inward link is, and then each outward one
    used : the number of inward links that are up
    """

    cdef readonly object pull, push, given_away, surplus, up
    cdef readonly Py_ssize_t used
    cdef double[::1] _pull, _push, _given_away, _surplus
    cdef uint8_t[::1] _up
    cdef const int64_t[::1] owners, neighbours, starts, adjacent
    cdef const double[:, ::1] pulls, pushes
    cdef int64_t[::1] partner, order, choices
    cdef int64_t first, agents, turn, call
    cdef Py_ssize_t inward
    cdef uint64_t key
    cdef double link_loss, message_loss
    cdef bint varies, matches

    def __init__(self, around, key, link_loss, message_loss):
        self.owners, self.neighbours, self.pulls, self.pushes = (
            np.concatenate(pair, axis=-1) for pair in zip(around.inward, around.outward)
        )
        self.first, self.agents = around.agents.start, around.total_agents
        self.inward = self.used = len(around.inward.owners)
        self._pull = self.pull = np.zeros(self.inward)
        self._push = self.push = np.zeros(self.inward)
        self._given_away = self.given_away = np.zeros(len(around.agents))
        self._surplus = self.surplus = np.zeros(len(around.agents))
        self.up = np.ones(self.owners.shape[0], bool)
        self._up = self.up.view(np.uint8)
        self.key, self.link_loss, self.message_loss, self.turn = key, link_loss, message_loss, -1
        self.matches = around.whole_graph is not None
        if self.matches:
            self.starts, self.adjacent = around.whole_graph
            self.partner, self.order, self.choices = np.empty((3, self.agents), np.int64)
        self.varies = self.matches or link_loss or self.pulls.shape[0] > 1
        self.weigh(0)

    def advance(self, int64_t turn):
        """To the next exchange. Returns its number within the turn, from 0.

        A checkpoint falls between turns, so the count needs no state.
        """
        self.call = self.call + 1 if turn == self.turn else 0
        self.turn = turn
        if self.varies and not self.call:
            self.draw_links(turn % self.pulls.shape[0])
        if self.message_loss:
            self.lose_messages()
        return self.call

    cdef void draw_links(self, Py_ssize_t graph) noexcept:
        cdef uint64_t key = key_of(self.key, LINKS, self.turn)
        cdef int64_t own, other
        cdef Py_ssize_t link
        cdef bint up
        if self.matches:
            self.match(key_of(self.key, MATCHING, self.turn))
        self.used = 0
        for link in range(self.owners.shape[0]):
            own, other = self.first + self.owners[link], self.neighbours[link]
            up = self.partner[own] == other if self.matches else self.pulls[graph, link] != 0
            if up and self.link_loss:
                up = survives(key, min(own, other) * self.agents + max(own, other), self.link_loss)
            self._up[link] = up
            self.used += up and link < self.inward
        if not self.message_loss:  # whose running totals make up for any silence
            self.weigh(graph)

    cdef void weigh(self, Py_ssize_t graph) noexcept:
        cdef Py_ssize_t link, agent
        for agent in range(self._surplus.shape[0]):
            self._surplus[agent] = self._given_away[agent] = 0
        for link in range(self.inward):
            self.hear(link, graph, self._up[link])
            self._surplus[self.owners[link]] += self._push[link]
        for link in range(self.inward, self.owners.shape[0]):
            self._given_away[self.owners[link]] += self.pushes[graph, link] * self._up[link]
        for agent in range(self._surplus.shape[0]):
            self._surplus[agent] -= self._given_away[agent]

    cdef void lose_messages(self) noexcept:
        cdef uint64_t key = key_of(key_of(self.key, MESSAGES, self.turn), self.call, 0)
        cdef int64_t arrow
        cdef Py_ssize_t link
        for link in range(self.inward):
            arrow = (self.first + self.owners[link]) * self.agents + self.neighbours[link]
            self.hear(link, 0, self._up[link] and survives(key, arrow, self.message_loss))

    cdef inline void hear(self, Py_ssize_t link, Py_ssize_t graph, bint heard) noexcept:
        self._pull[link] = self.pulls[graph, link] * heard
        self._push[link] = self.pushes[graph, link] * heard

    cdef void match(self, uint64_t key) noexcept:
        """In a random order, each agent takes a random free neighbour. One with none keeps -1."""
        cdef Py_ssize_t i, j, agent, free
        for i in range(self.agents):
            self.partner[i], self.order[i] = -1, i
        for i in range(self.agents):
            j = i + next_bits(&key) % (self.agents - i)
            agent, self.order[j] = self.order[j], self.order[i]
            if self.partner[agent] >= 0:
                continue
            free = 0
            for j in range(self.starts[agent], self.starts[agent + 1]):
                self.choices[free] = self.adjacent[j]
                free += self.partner[self.adjacent[j]] < 0
            if free:
                self.partner[agent] = self.choices[next_bits(&key) % free]
                self.partner[self.partner[agent]] = agent


cpdef uint64_t key_of(uint64_t key, uint64_t first, uint64_t second) noexcept:
    return substream(substream(key, first), second)


cdef inline bint survives(uint64_t key, int64_t link, double loss) noexcept:
    cdef uint64_t state = substream(key, link)
    return next_uniform(&state) >= loss
