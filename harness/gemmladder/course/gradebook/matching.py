"""Gives each student their submission. Where that is a guess it says so, or does not guess."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from gemmladder.course.gradebook.guessing import names_nobody, words_of_the_class
from gemmladder.course.gradebook.overrides import Override
from gemmladder.course.gradebook.roster import Roster, Student
from gemmladder.course.gradebook.sheets import column_key
from gemmladder.course.gradebook.teams import LARGEST_TEAM, Group, groups_of
from gemmladder.course.grades import Author, Grade

SHORTEST_ID_IN_A_NAME = 3
MAX_WORDS = 16
NOT_HERE = (
    "The roster says when they handed something in, but it is not here. Download the submissions "
    "again, or set their submission to none."
)


@dataclass(eq=False)
class Match:
    student: Student
    grade: Grade | None = None
    is_enrolled: bool = True
    others: list[Grade] = field(default_factory=list)  # theirs too, but not the one that counts
    team: str = ""
    is_set_by_the_marker: bool = False
    is_unsettled: bool = False  # they handed nothing in, unless a doubtful submission is theirs
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


@dataclass
class Claim:
    """Whom an author stands for."""

    owners: list[Student] = field(default_factory=list)
    candidates: list[Student] = field(default_factory=list)  # whose it may be, if it has no owner
    doubt: str = ""
    is_by_name_alone: bool = False  # though the author has an id


class Directory:
    """Finds students by anything that people call them."""

    def __init__(self, students: Sequence[Student], groups: Sequence[Group] = ()) -> None:
        self.by_id: dict[str, list[Student]] = defaultdict(list)
        self.by_name: dict[str, list[Student]] = defaultdict(list)
        self.by_lms_id: dict[str, list[Student]] = defaultdict(list)
        self.by_group: dict[str, list[Group]] = defaultdict(list)
        for group in groups:
            self.by_group[group_key(group.name)].append(group)
        self.teams = [group for group in groups if group.is_a_team]
        for student in students:
            logins = [one.partition("@")[0] for one in student.ids]
            for key in {id_key(one) for one in (student.key, *student.ids, *logins)}:
                self.by_id[key].append(student)
            for key in name_keys(student.name):
                self.by_name[key].append(student)
            if student.canvas_id or student.moodle_id:
                self.by_lms_id[_lms_id(student)].append(student)
        self.lms_names = {key.partition(" ")[0] for key in self.by_lms_id}

    def called(self, text: str) -> list[Student]:
        with_that_id = self.by_id.get(id_key(text), [])
        exactly = [one for one in with_that_id if text == one.key or text in one.ids]
        if exactly or with_that_id:
            return exactly or with_that_id
        keys = name_keys(text)
        return next((self.by_name[key] for key in keys if key in self.by_name), [])

    def is_in_name(self, name: str) -> bool:
        """Whether a file is named after a student or a team. A number in its name is too little."""
        if self.called(name) or group_key(name) in self.by_group:
            return True
        return bool(self._within(re.sub(r"(?<![^\W_])\d+(?![^\W_])", "", name)))

    def behind(self, author: Author, common_words: Collection[str]) -> Claim:
        """`common_words` are in most submissions' names, or are most authors' mail domain."""
        groups = [] if author.canvas_id or author.ids else self.by_group.get(group_key(author.name))
        if groups and (author.moodle_id or not self.called(author.name)):
            groups = [one for one in groups if one.name == author.name] or groups
            members = [student for group in groups for student in group.members]
            return Claim(members) if len(groups) == 1 else _undecided(members)
        if _lms_id(author).partition(" ")[0] in self.lms_names:
            found = self.by_lms_id.get(_lms_id(author), [])
            # Moodle numbers its groups apart from its people, so there a number proves nothing.
            if author.moodle_id and self.by_group:
                found = [one for one in found if _is_named_in(author.name, one)]
            return Claim(found)
        for one in author.ids:
            if len(found := self.by_id.get(id_key(one), [])) == 1:
                return Claim(found)
        whole = self.called(author.name)
        login, _, domain = author.label.partition("@")
        with_login = [one for one in self.by_id.get(id_key(login), []) if domain]
        if len(with_login) == 1 and not any("@" in one for one in with_login[0].ids):
            is_sure = with_login[0] in whole or (not whole and f"@{domain}" in common_words)
            return Claim(with_login) if is_sure else _undecided([*with_login, *whole])
        if not whole and (team := self._team_in(author.name, common_words)):
            return Claim(team.members)
        found = whole or self._within(author.name)
        if len(found) > 1 or (found and not whole and _says_more(author, found[0], common_words)):
            return _undecided(found)
        if found and author.ids and found[0].ids:
            doubt = f"Only the name matches: the roster does not have {author.label}."
            return Claim(found, doubt=doubt, is_by_name_alone=True)
        if found and not whole:
            return Claim(found, doubt=f"It was matched by a part of the name {author.name}.")
        return Claim(found)

    def _team_in(self, name: str, common_words: Collection[str]) -> Group | None:
        """mp1-team-red and ann_bo are the team's, if it is called Red or has ann and bo in it."""
        words = _words(name)
        members = set(self._within(name))
        for team in self.teams:
            own = set(_words(team.name)) - {"team"}
            is_named = bool(own) and own <= set(words) and not members
            is_named = is_named and ("team" in words or not all(map(names_nobody, own)))
            rest = set(words) - own - {"team"} - set(common_words)
            if is_named and not any(word.isdigit() or not names_nobody(word) for word in rest):
                return team
            if len(members) > 1 and members <= set(team.members):
                return team
        return None

    def _within(self, text: str) -> list[Student]:
        """mp1-ann-lee holds the ids `ann-lee` and `lee`, of which only the longer counts."""
        words, found = _words(text)[:MAX_WORDS], []
        taken: list[range] = []
        spans = [range(a, b + 1) for a in range(len(words)) for b in range(a, len(words))]
        for span in sorted(spans, key=len, reverse=True):
            part = " ".join(words[span.start : span.stop])
            is_inside = any(span[0] in longer and span[-1] in longer for longer in taken)
            if len(part) >= SHORTEST_ID_IN_A_NAME and not is_inside and self.called(part):
                taken.append(span)
                found += self.called(part)
        return list(dict.fromkeys(found))


def _is_named_in(folder: str, student: Student) -> bool:
    """Under blind marking, Moodle calls everyone Participant."""
    letters = group_key(folder)
    return "participant" in letters or all(word in letters for word in _words(student.name))


def _resembles(author: Author, student: Student) -> bool:
    """As cyray2004 does Cy Ray, or Bob Lee does Robert Lee."""
    letters = group_key(f"{author.name} {author.label.partition('@')[0]}")
    words = _words(student.name)
    return any(len(word) >= SHORTEST_ID_IN_A_NAME and word in letters for word in words)


def _says_more(author: Author, student: Student, common_words: Collection[str]) -> bool:
    """Whether the author's name has a word that is neither the student's nor about the work."""
    own = {id_key(word) for text in (student.name, *student.ids) for word in _words(text)}
    own |= {*name_keys(student.name), *_words(student.group)}
    others = [word for word in _words(author.name) if id_key(word) not in own]
    return not all(word in common_words or names_nobody(word) for word in others)


def _undecided(candidates: list[Student]) -> Claim:
    keys = " or ".join(one.key for one in candidates[:4])
    return Claim(candidates=candidates, doubt=f"It could belong to {keys}.")


def _claims(grades: Sequence[Grade], directory: Directory) -> dict[str, list[Claim]]:
    """One for each author, by submission. Two accounts in an LMS are never one student's."""
    common_words = words_of_the_class([_words(_authors(grade)[0].name) for grade in grades])
    labels = [author.label for grade in grades for author in _authors(grade)]
    common_words |= words_of_the_class([re.findall("@.+", label) for label in labels])
    claims = {
        grade.submission: [directory.behind(author, common_words) for author in _authors(grade)]
        for grade in grades
    }
    accounts = defaultdict(list)
    for grade in grades:
        own = claims[grade.submission]
        if _lms_id(_authors(grade)[0]) and len(own[0].owners) == 1 and not directory.lms_names:
            accounts[own[0].owners[0]].append(grade)
    for student, namesakes in accounts.items():
        if len({_lms_id(_authors(grade)[0]) for grade in namesakes}) > 1:
            claims |= {grade.submission: [_undecided([student])] for grade in namesakes}
    return claims


def match(
    grades: Sequence[Grade], roster: Roster | None, overrides: Sequence[Override]
) -> list[Match]:
    """One for each student, and then one for each submission that is nobody's."""
    if roster is None:
        matches = [Match(student, grade) for grade in grades for student in _authors_of(grade)]
        return _one_for_each_key(matches)
    groups = groups_of(roster.students, roster.names_teams)
    directory = Directory(roster.students, groups)
    claims = _claims(grades, directory)
    strays = {}
    for grade in grades:
        if not any(claim.owners for claim in claims[grade.submission]):
            stray = Student(grade.submission, _authors(grade)[0].name)
            doubts = [claim.doubt for claim in claims[grade.submission] if claim.doubt]
            doubts += _where_the_roster_has(stray.name, roster)
            strays[grade.submission] = Match(stray, grade, is_enrolled=False, doubts=doubts)
    downloaded = [grade for grade in grades if not _is_a_regrade(grade)]
    before_regrades = _matches(roster, directory, groups, downloaded, claims, overrides)
    _extend_regrades_to_partners(before_regrades, grades, claims)
    matches_of = _matches(roster, directory, groups, grades, claims, overrides)
    for student, own in matches_of.items():
        replaced = before_regrades[student].grade
        if replaced and own.grade and _is_a_regrade(own.grade) and replaced not in own.others:
            own.others.append(replaced)  # it still says how late they were
        if student.has_handed_in and not own.grade and not own.is_set_by_the_marker:
            own.is_unsettled = True
            own.doubts.append(NOT_HERE)
    placed = {one.grade.submission for one in matches_of.values() if one.grade}
    for name in sorted(claims):
        for student in (one for claim in claims[name] for one in claim.candidates):
            if name not in placed or len(claims[name]) > 1:
                _ask_whose(matches_of[student], name)
    first_authors = {grade.submission: _authors(grade)[0] for grade in grades}
    for name in sorted(strays.keys() - placed):
        author = first_authors[name]
        is_known_to_be_nobodys = _lms_id(author).partition(" ")[0] in directory.lms_names
        if not is_known_to_be_nobodys and not any(claim.candidates for claim in claims[name]):
            for own in matches_of.values():
                if not own.grade and _resembles(author, own.student):
                    _ask_whose(own, name)
    for team in directory.teams:  # that submission would be theirs too
        members = [matches_of[student] for student in team.members]
        if any(member.is_unsettled for member in members):
            for member in members:
                member.is_unsettled = not member.grade and not member.is_set_by_the_marker
    return [*matches_of.values(), *(strays[name] for name in sorted(strays.keys() - placed))]


def _matches(
    roster: Roster,
    directory: Directory,
    groups: Sequence[Group],
    grades: Sequence[Grade],
    claims: dict[str, list[Claim]],
    overrides: Sequence[Override],
) -> dict[Student, Match]:
    matches_of = {student: Match(student) for student in roster.students}
    _give_each_to_its_owners(matches_of, grades, claims)
    _follow_the_marker(matches_of, directory, grades, overrides)
    for group in groups:
        _share_within(group, [matches_of[student] for student in group.members])
    return matches_of


def _extend_regrades_to_partners(
    before: dict[Student, Match], grades: Sequence[Grade], claims: dict[str, list[Claim]]
) -> None:
    """Work that replaces shared work is shared too, whichever partner's name it has."""
    sharing = defaultdict(list)
    for student, own in before.items():
        if own.grade:
            sharing[own.grade.submission].append(student)
    for grade in grades:
        if not _is_a_regrade(grade) or grade.status == "refused":
            continue
        for claim in claims[grade.submission]:
            replaced = filter(None, (before[owner].grade for owner in claim.owners))
            partners = [student for one in replaced for student in sharing[one.submission]]
            claim.owners = list(dict.fromkeys([*claim.owners, *partners]))


def _give_each_to_its_owners(
    matches_of: dict[Student, Match], grades: Sequence[Grade], claims: dict[str, list[Claim]]
) -> None:
    """The last given counts. A namesake's work never displaces what bears the student's own id."""
    gifts = []
    for grade in grades:
        own = claims[grade.submission]
        doubts = [claim.doubt for claim in own if claim.doubt]
        for author, claim in zip(_authors(grade), own, strict=True):
            if not claim.owners:
                doubts.append(f"{author.label} is not on the roster.")
        is_sure = {one: not claim.is_by_name_alone for claim in own for one in claim.owners}
        gifts += [(is_sure[student], grade, student, doubts) for student in is_sure]
    for _, grade, student, doubts in sorted(gifts, key=lambda one: (one[0], _precedence(one[1]))):
        _give(matches_of[student], grade, doubts)


def _ask_whose(own: Match, submission: str) -> None:
    """A guess gives no mark, and nor does it leave a 0 for someone who may have handed work in."""
    if own.is_set_by_the_marker or (own.grade and own.grade.submission == submission):
        return
    own.is_unsettled = own.is_unsettled or not own.grade
    otherwise = own.grade.submission if own.grade else "none"
    own.doubts.append(
        f"{submission} may be theirs. If so, set their submission to that, and if not, to "
        f"{otherwise}."
    )


def _where_the_roster_has(name: str, roster: Roster) -> list[str]:
    """An id may be in a column that is not known to hold ids."""
    for title in roster.header:
        column = column_key(title)
        if sum(student.cells.get(column) == name for student in roster.students) == 1:
            return [f"The roster has {name} under {title}. If that is a column of ids, call it ID."]
    return []


def _precedence(grade: Grade) -> tuple[bool, bool, str, float]:
    """What staff gave by name is a regrade, and so comes after anything in a class's download."""
    receipt = grade.receipt
    return grade.status != "refused", _is_a_regrade(grade), receipt.submitted, receipt.modified


def _is_a_regrade(grade: Grade) -> bool:
    return bool(grade.receipt.given_as) and not grade.receipt.lms


def _give(own: Match, grade: Grade, doubts: list[str]) -> None:
    if own.grade:
        own.others.append(own.grade)
        own.doubts.append(f"{own.grade.submission} is also theirs, and does not count.")
    own.grade = grade
    own.doubts += doubts


def _follow_the_marker(
    matches_of: dict[Student, Match],
    directory: Directory,
    grades: Sequence[Grade],
    overrides: Sequence[Override],
) -> None:
    """A line that names nobody yet is left for the rows to report."""
    by_name = {grade.submission: grade for grade in grades}
    orders = [one for one in overrides if one.item == "submission"]
    for order in sorted(orders, key=lambda one: one.value not in by_name):  # partners come last
        students, partners = directory.called(order.student), directory.called(order.value)
        if len(students) != 1:
            continue
        own = matches_of[students[0]]
        if order.value in by_name or order.value.lower() == "none":
            lost, own.grade, own.doubts = own.grade, by_name.get(order.value), []
        elif len(partners) == 1 and matches_of[partners[0]].grade:
            lost, own.grade, own.doubts = own.grade, matches_of[partners[0]].grade, []
        else:
            own.doubts.append(f"{order.place}: there is no submission of {order.value}.")
            continue
        own.is_set_by_the_marker = True
        if lost and lost is not own.grade:
            own.others.append(lost)
            own.notes.append(f"The marker set {lost.submission} aside.")


def _share_within(group: Group, members: list[Match]) -> None:
    """Only a team shares its work. Where a group may be one, its marks wait for the marker."""
    handed_in = {one.grade.submission: one.grade for one in members if one.grade}
    names = ", ".join(list(handed_in)[:LARGEST_TEAM])
    for member in members:
        if group.is_a_team:
            member.team = group.name
        if group.is_a_team and member.grade and len(handed_in) > 1:
            member.notes.append(f"Their team has several, and each counts for its own: {names}.")
        if member.grade or member.is_set_by_the_marker or not handed_in:
            continue
        if not group.may_be_a_team:
            member.notes.append(f"{group.name} is taken for a section, and not for a team.")
        elif len(handed_in) > 1:
            member.doubts.append(f"Their group has several: {names}.")
            member.is_unsettled = group.is_a_team
        elif group.is_a_team or _bears_the_name(handed_in[names], group):
            member.grade = handed_in[names]
            member.notes.append(f"This is the submission of the group {group.name}.")
        else:
            member.is_unsettled = True
            member.doubts.append(
                f"Their group, {group.name}, has the submission {names}. If it is a team, set "
                "their submission to that one, or start the group's name with Team. If not, set "
                "their submission to none."
            )


def _bears_the_name(grade: Grade, group: Group) -> bool:
    """Canvas names a group's upload after the group, without its spaces."""
    return any(group_key(one.name) == group_key(group.name) for one in _authors(grade))


def _authors(grade: Grade) -> list[Author]:
    return grade.receipt.authors or [Author(name=grade.submission)]


def _authors_of(grade: Grade) -> list[Student]:
    """Without a roster, the class is whoever handed something in."""
    authors = _authors(grade)
    return [
        Student(
            key=author.label if author.ids or len(authors) > 1 else grade.submission,
            name=author.name,
            ids=[*author.ids, *filter(None, [author.canvas_id])],
            canvas_id=author.canvas_id,
            moodle_id=author.moodle_id,
        )
        for author in authors
    ]


def _one_for_each_key(matches: list[Match]) -> list[Match]:
    """Someone may hand in alone, and then again with a partner."""
    latest: dict[str, Match] = {}
    for one in sorted(matches, key=lambda one: _precedence(one.grade) if one.grade else ()):
        if one.grade:
            _give(latest.setdefault(one.student.key, Match(one.student)), one.grade, [])
    return [latest[key] for key in sorted(latest, key=lambda key: (key.casefold(), key))]


def _lms_id(person: Student | Author) -> str:
    if person.canvas_id:
        return f"canvas {person.canvas_id}"
    return f"moodle {person.moodle_id}" if person.moodle_id else ""


def _words(text: str) -> list[str]:
    letters = unicodedata.normalize("NFKD", text.casefold())
    return re.findall(r"[^\W_]+", "".join(c for c in letters if not unicodedata.combining(c)))


def id_key(text: str) -> str:
    """A spreadsheet drops the zeros before a number."""
    return " ".join(_words(text)).lstrip("0") or text


def group_key(name: str) -> str:
    """An LMS drops punctuation or spaces from the name of a group's folder."""
    return "".join(_words(name)).lstrip("0") or name


def name_keys(name: str) -> list[str]:
    """For "Jane Doe", "Doe, Jane" and Canvas's "doejane" to meet."""
    words = _words(name)
    orders = (words, words[-1:] + words[:-1], sorted(words))
    return list(dict.fromkeys("".join(order) for order in orders if order))
