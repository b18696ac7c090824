"""Whom each line of the overrides reaches, and who may read its comment.

A line that names a student is theirs: its comment, and its adjustment or score. Only what it says
about the shared work, which is points and times, reaches their partners. A line that names a team
or a submission is all of theirs, comment and all.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gemmladder.course.gradebook.matching import Directory, Match, id_key
from gemmladder.course.gradebook.overrides import EVERYONE, LMS_MARK, Override

_ABOUT_A_PERSON = ("adjust", "score", "note", "submission", LMS_MARK)
_NO_EFFECT = "has no effect. It must name one student on the roster, and work that is here."
_WITH_A_SCOPE = re.compile(r"(?P<scope>only|team of) +(?P<name>.+)", re.IGNORECASE)


@dataclass
class Address:
    reached: list[Match]
    person: Match | None = None  # if it names one student
    may_mean_all: bool = False  # that name is also their shared submission's


@dataclass
class Delivery:
    """One student's lines, in the file's order."""

    lines: list[Override] = field(default_factory=list)
    personal: set[Override] = field(default_factory=set)  # to them, and they have partners
    to_a_partner: set[Override] = field(default_factory=set)
    named: dict[Override, Match] = field(default_factory=dict)  # the student that a line names
    doubts: list[str] = field(default_factory=list)


class _AddressBook:
    def __init__(self, matches: Sequence[Match]) -> None:
        self._matches = list(matches)
        self._directory = Directory([one.student for one in matches])
        self._by_student = {one.student: one for one in matches}
        self._by_submission = defaultdict(list)
        self._by_team = defaultdict(list)
        for one in matches:
            if one.grade:
                self._by_submission[one.grade.submission].append(one)
            if one.team:
                self._by_team[id_key(one.team)].append(one)

    def address(self, override: Override) -> Address:
        name = override.student
        if name == EVERYONE:
            return Address(self._matches)
        scoped = _WITH_A_SCOPE.fullmatch(name)
        if scoped and (person := self._person(scoped["name"], override)):
            is_alone = scoped["scope"].lower() == "only"
            return Address([person], person) if is_alone else Address(self.with_partners(person))
        sharing = self._by_submission.get(name, [])
        person = self._person(name, override, sharing)
        if not person:
            return Address(sharing or self._by_team.get(id_key(name), []))
        if override.item not in _ABOUT_A_PERSON:
            return Address(self.with_partners(person), person)
        changes_a_score = override.item in ("adjust", "score")
        return Address([person], person, changes_a_score and person in sharing)

    def with_partners(self, person: Match) -> list[Match]:
        return self._by_submission[person.grade.submission] if person.grade else [person]

    def _person(self, name: str, override: Override, sharing: Sequence[Match] = ()) -> Match | None:
        """`sharing` have a submission of that name, and come before anyone with a like name."""
        named = [self._by_student[student] for student in self._directory.called(name)]
        if sharing:
            by_key = [one for one in named if one.student.key == name]
            named = by_key or [one for one in named if one in sharing]
        if len(named) > 1:
            keys = " or ".join(one.student.key for one in named)
            raise override.mistake(f"{name} could be {keys}")
        return named[0] if named else None


def addressed(
    matches: Sequence[Match], overrides: Sequence[Override]
) -> list[tuple[Override, Address]]:
    book = _AddressBook(matches)
    return [(override, book.address(override)) for override in overrides]


def deliveries(matches: Sequence[Match], overrides: Sequence[Override]) -> dict[Match, Delivery]:
    """A partner's own line on an item keeps out the other's, but for an extension."""
    book = _AddressBook(matches)
    lines = addressed(matches, overrides)
    own_items = {(address.person, override.item) for override, address in lines}
    delivered = {one: Delivery() for one in matches}
    for override, address in lines:
        if not address.reached:
            raise override.mistake(f"no student or submission is called {override.student}")
        person = address.person
        if override.item == "submission" and not (person and person.is_set_by_the_marker):
            for one in address.reached:
                delivered[one].doubts.append(f"{override.place} {_NO_EFFECT}")
        if not person:
            for one in address.reached:
                delivered[one].lines.append(override)
            continue
        delivered[person].lines.append(override)
        for one in address.reached:
            delivered[one].named[override] = person
        for partner in _partners(book, person):
            delivered[person].personal.add(override)
            if (partner, override.item) in own_items and override.item != "due":
                continue
            if partner in address.reached:
                delivered[partner].lines.append(override)
                delivered[partner].to_a_partner.add(override)
            elif address.may_mean_all:
                delivered[partner].doubts.append(_which_was_meant(override))
    return delivered


def _partners(book: _AddressBook, person: Match) -> Iterator[Match]:
    return (one for one in book.with_partners(person) if one is not person)


def _which_was_meant(override: Override) -> str:
    name = override.student
    return (
        f"{override.place} changes their partner's score, and not theirs. To say which you mean, "
        f"write `team of {name}` or `only {name}` there."
    )
