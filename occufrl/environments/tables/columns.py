"""Which column of a table plays which role."""

import numbers
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from occufrl import _inputs
from occufrl.errors import InputError

# For each role, its own names, and others that count only where none of its own is present.
_NAMES = {
    "state": (
        "state idstatefrom",
        "s st s0 idstate state_id state_from from_state from source src source_state origin "
        "current_state cur_state curr_state current start_state old_state prev_state obs "
        "observation states",
    ),
    "action": ("action idaction", "a at act action_id action_name actions decision choice control"),
    "next_state": (
        "next_state idstateto",
        "sp s_prime state_prime s1 s2 st1 ns sn s_next next_s state_next next next_state_id "
        "state_to to_state to target target_state dest dst destination dest_state "
        "destination_state new_state end_state successor successor_state next_obs "
        "next_observation next_states",
    ),
    "probability": (
        "probability prob",
        "p pr t proba probs probabilities chance transition_probability transition_prob trans_prob",
    ),
    "reward": (
        "reward loss cost",
        "r rt rew rwd rewards costs losses expected_reward immediate_reward mean_reward "
        "expected_cost immediate_cost",
    ),
    "outcome": ("outcome idoutcome", ""),
    "terminated": (
        "terminated done",
        "terminal is_terminal is_terminated is_done dones terminals terminates termination "
        "terminate term end ends ended is_end episode_end end_of_episode episode_done final "
        "is_final finished absorbing is_absorbing game_over",
    ),
}
# A log tells a termination from a time limit, and `done` may be either.
_LOG_NAMES = {
    "state": (*_NAMES["state"], "observations"),
    "action": _NAMES["action"],
    "next_state": (*_NAMES["next_state"], "next_observations obs_next new_obs s_tp1 obs_tp1"),
    "reward": _NAMES["reward"],
    "terminated": (
        "terminated",
        "terminal terminals is_terminal is_terminated terminates termination terminations "
        "terminate term absorbing is_absorbing game_over",
    ),
    "truncated": (
        "truncated",
        "truncation truncations trunc is_truncated timeout timeouts time_limit "
        "time_limit_truncated",
    ),
    "done": (
        "done",
        "dones is_done end ends ended is_end episode_end end_of_episode episode_done final "
        "is_final finished is_last",
    ),
    "episode": (
        "episode",
        "episode_id episodes episode_index episode_number episode_num ep ep_id eps_id trajectory "
        "trajectory_id traj traj_id rollout",
        "run trial session session_id",
    ),
    "step": ("step", "layer", "t h timestep timesteps step_index step_id step_number stage"),
}
_POLICY_NAMES = {
    "layer": ("layer", "step"),
    "state": _NAMES["state"],
    "action": _NAMES["action"],
    "probability": (*_NAMES["probability"], "policy"),
}
ROLES = tuple(_NAMES)
NUMERIC = ("probability", "reward")
HOW_TO_CHOOSE = "--column ROLE=NAME (columns= in Python)"


def plain_title(title: str) -> str:
    """A column's name without case, spaces, punctuation or a unit in brackets. s′ is sprime."""
    text = re.sub(r"^(\w+)['′’]$", r"\1prime", title[:200].strip().casefold())
    return re.sub(r"(?<=[\w\s])[(\[].*[)\]]\s*$|[\W_]", "", text)


def _by_title(names: Mapping[str, Sequence[str]]) -> dict[str, tuple[str, int]]:
    """The role of each name, and its rank among that role's names."""
    return {
        plain_title(name): (role, rank)
        for role, groups in names.items()
        for rank, group in enumerate(groups)
        for name in group.split()
    }


_KNOWN = _by_title(_NAMES)


def usual_role(title: str) -> str | None:
    """The role that a column of this name has, unless the user says otherwise."""
    return _KNOWN.get(plain_title(title), (None,))[0]


def cost_role(name: str) -> str:
    """The role of a column of costs that a budget may limit."""
    return f"cost {name!r}"


def holds_amounts(role: str) -> bool:
    """Whether the role's numbers can be large enough to group their thousands."""
    return role == "reward" or role.startswith("cost ")


def cost_names(costs: Any) -> list[str]:
    """From `costs=`: a column's name or position, or a list of them."""
    listed = costs if isinstance(costs, list | tuple) else [] if costs is None else [costs]
    if not all(isinstance(one, str | numbers.Integral) for one in listed):
        raise InputError(f"costs must be a list of columns, such as ['fuel'], not {costs!r}")
    return list(dict.fromkeys(str(one).strip() for one in listed))


def names_a_cost(title: str) -> bool:
    """Whether a reward column of this name holds negative rewards."""
    return usual_role(title) == "reward" and bool(re.search("cost|loss", plain_title(title)))


@dataclass(frozen=True)
class Columns:
    """The roles to look for, and the user's choice for some: a name, a position, or None.

    `is_cost` is set where the user chose the reward's column, as a `reward` or as a `cost`.
    """

    roles: Sequence[str] = ROLES
    chosen: Mapping[str, str | int | None] = field(default_factory=dict)
    is_cost: bool | None = None
    known: Mapping[str, tuple[str, int]] = field(default_factory=lambda: _KNOWN)

    def choosing(self, given: Any) -> Self:
        """From `columns=`: {role: name or position}, or the roles in the order of the columns."""
        if isinstance(given, list | tuple):
            choices = [(role, k) for k, role in enumerate(given) if role is not None]
        elif isinstance(given, Mapping | None):
            choices = list((given or {}).items())
        else:
            raise InputError(f"columns must be a mapping such as {{'reward': 4}}, not {given!r}")
        chosen: dict[str, str | int | None] = {}
        is_cost = None
        for key, column in choices:
            role = self.role_of(str(key))
            role = role or _inputs.one_of("role", key, [*self.roles, "loss", "cost"])
            if role in chosen:
                raise InputError(f"the column of the {role} is given twice; give it once")
            if isinstance(column, numbers.Real):
                column = _inputs.count(f"the position of the column {key}", column, least=0)
            chosen[role] = column if isinstance(column, int | None) else str(column).strip()
            if role == "reward" and column is not None:
                is_cost = names_a_cost(str(key))
        return replace(self, chosen=chosen, is_cost=is_cost)

    def role_of(self, title: str) -> str | None:
        return self.known.get(plain_title(title), (None,))[0]

    def with_costs(self, names: Sequence[str]) -> Self:
        """These columns are taken too, each in the role that `cost_role` gives it."""
        return replace(self, chosen={**self.chosen, **{cost_role(one): one for one in names}})

    def positions(self, roles: Sequence[str]) -> list[int]:
        """Those of these roles' choices that can be positions."""
        choices = (str(self.chosen.get(role)) for role in roles)
        return [int(choice) for choice in choices if re.fullmatch("[0-9]{1,9}", choice)]

    def named(self, cells: Sequence[Any]) -> int:
        """How many roles a row would name, if it were the header."""
        own = {plain_title(c): role for role, c in self.chosen.items() if isinstance(c, str)}
        titles = (cell for cell in cells[:200] if isinstance(cell, str))
        return len({own.get(plain_title(t)) or self.role_of(t) for t in titles} & set(self.roles))

    def candidates(
        self, where: str, header: Sequence[str], reserved: Collection[str] = ()
    ) -> dict[str, list[int]]:
        """For each role, the columns with the best claim. `reserved` titles are not short names."""
        found = {
            role: self._chosen_columns(where, header, role, choice)
            for role, choice in self.chosen.items()
            if choice is not None
        }
        taken = [column for columns in found.values() for column in columns]
        for column in (column for column in taken if taken.count(column) > 1):
            roles = " and the ".join(role for role in found if column in found[role])
            raise InputError(f"{where}: one column cannot give both the {roles}")
        claims: dict[str, dict[int, list[int]]] = {}
        for column, title in enumerate(header):
            role, rank = self.known.get(plain_title(title), ("", 0))
            free = column not in taken and not (rank and title in reserved)
            if free and role in self.roles and role not in self.chosen:
                claims.setdefault(role, {}).setdefault(rank, []).append(column)
        return found | {role: ranks[min(ranks)] for role, ranks in claims.items()}

    def _chosen_columns(
        self, where: str, header: Sequence[str], role: str, choice: str | int
    ) -> list[int]:
        if isinstance(choice, str) and (columns := titled(header, choice)):
            return columns
        for position in self.positions([role]):
            if position >= len(header):
                raise InputError(
                    f"{where}: there is no column {position} for the {role}; positions count "
                    f"from 0, so the last is {len(header) - 1}"
                )
            return [position]
        raise InputError(f"{where}: there is no column {choice!r} for the {role}. {_has(header)}")


LOG_COLUMNS = Columns(tuple(_LOG_NAMES), known=_by_title(_LOG_NAMES))
POLICY_COLUMNS = Columns(tuple(_POLICY_NAMES), known=_by_title(_POLICY_NAMES))


def titled(header: Sequence[str], name: str) -> list[int]:
    """The columns with exactly this name, or else with another spelling of it."""
    plain = plain_title(name)
    return [k for k, title in enumerate(header) if title == name] or [
        k for k, title in enumerate(header) if plain and plain_title(title) == plain
    ]


def missing_columns(where: str, header: Sequence[str], roles: Sequence[str]) -> str:
    """What is wrong with a header that lacks these roles."""
    missing = "; and the column ".join(" or ".join(_NAMES[role][0].split()) for role in roles)
    return f"{where}: the header is missing the column {missing}. {_has(header)}"


def _has(header: Sequence[str]) -> str:
    return "It has " + (", ".join(repr(title[:40]) for title in header[:12] if title) or "no names")
