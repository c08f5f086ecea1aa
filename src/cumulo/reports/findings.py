"""Who is in each cluster: the summary, cards, rules and members, for a report, JSON and a spreadsheet."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from cumulo.core.formatting import format_count
from cumulo.reports.model_selection import describe_structure
from cumulo.reports.profiles import (
    build_profile_table,
    describe_traits,
    find_traits,
    format_conditions,
    iterate_profile_rows,
)
from cumulo.reports.text import (
    LINE_WIDTH,
    Card,
    CardGrid,
    ReportElement,
    TextTable,
    format_number,
    format_percent,
    truncate_text,
)
from cumulo.tables.clustering import ClusteringRecord
from cumulo.tables.profiles.columns import ColumnProfile, NumericProfile
from cumulo.tables.profiles.members import Member

_MAX_CARDS, _MAX_CARD_TRAITS = 20, 5
# With the title, the finding and the table's heading, these lines fit a terminal of 24.
_SUMMARY_LINES = 12
_MAX_MEMBER_WIDTH = 40


def format_title(result: ClusteringRecord) -> str:
    return f"{result.name}: {format_count(result.n_rows, 'row')} in {format_count(result.k, 'cluster')}"


def build_findings(result: ClusteringRecord) -> list[ReportElement]:
    """The cards, or the tables that replace them in a terminal, and then the profiles."""
    if result.k == 1:
        return []
    description = result.description
    tables = [_build_summary_table(result), _build_rule_table(result), _build_member_table(result)]
    tables = [table for table in tables if table.rows]
    elements: list[ReportElement] = [*tables]
    if result.k <= _MAX_CARDS:
        elements = [CardGrid(list(_build_cards(result)), tables)]
    note = ""
    if description.is_sampled:
        note = (
            f"Medians and separations of numbers are estimated from {len(description.sample_indices):,} "
            "rows; means and percentages count all rows."
        )
    if description.profiles:
        profiles = build_profile_table(description.profiles, result.cluster_titles, note)
        elements.append(profiles if result.k <= _MAX_CARDS else _transpose_profiles(profiles))
    return elements


def _transpose_profiles(table: TextTable) -> TextTable:
    header, *rows = zip(table.header, *table.rows, strict=True)
    shades = [*zip(*table.shades, strict=True), (), ()]
    return table._replace(header=["cluster", *header[1:]], rows=rows, shades=shades)


def _describe_clusters(result: ClusteringRecord, max_length: int = 120) -> list[str]:
    if result.is_geographic:
        return [
            f"within {format_number(radius, 3)} km of {latitude:z.4f}, {longitude:z.4f}"
            if weight
            else "empty"
            for (latitude, longitude), radius, weight in zip(
                result.centers, result.spread.maximum_distances, result.spread.weights, strict=True
            )
        ]
    traits = find_traits(result.description.profiles, result.k, _MAX_CARD_TRAITS)
    lines = [describe_traits(cluster_traits, max_length) for cluster_traits in traits]
    counts = Counter(lines)  # values tell apart the clusters that differ only in degree
    has_vectors_only = not any(profile.is_clustered for profile in result.description.profiles)
    for cluster, members in enumerate(result.description.members):
        if not members.typical:
            lines[cluster] = "empty"
        elif has_vectors_only and not traits[cluster]:
            lines[cluster] = truncate_text(f"like {members.typical[0]}", max_length)
        elif counts[lines[cluster]] > 1:
            lines[cluster] = describe_traits(traits[cluster], max_length, show_values=True)
    return lines


def _build_summary_table(result: ClusteringRecord) -> TextTable:
    columns = {
        "cluster": result.cluster_titles,
        "rows": [f"{size:,}" for size in result.sizes],
        "share": [format_percent(fraction) for fraction in result.fractions],
        "stability": [f"{value:.2f}" for value in result.structure.stability],
    }
    width = max(LINE_WIDTH - sum(2 + max(map(len, [name, *cells])) for name, cells in columns.items()), 26)
    # A second line is not filled to its end, because lines break between words.
    max_length = width if 2 * result.k > _SUMMARY_LINES else int(1.6 * width)
    columns["description"] = _describe_clusters(result, max_length)
    note = f"Shares are weighted by {result.weight}." if result.weight else ""
    return TextTable("", list(columns), list(zip(*columns.values(), strict=True)), note, prose=True)


def _build_rule_table(result: ClusteringRecord) -> TextTable:
    rows = [
        [
            title,
            format_percent(rule.precision),
            format_percent(rule.coverage),
            format_conditions(rule.conditions),
        ]
        for title, rule in zip(result.cluster_titles, result.description.rules, strict=False)
        if rule.conditions
    ]
    note = (
        "Precision: of the rows that meet the rule, those in the cluster. Coverage: of the cluster's rows, "
        "those that meet the rule."
    )
    return TextTable("Decision rules", ["cluster", "precision", "coverage", "rule"], rows, note, prose=True)


def _list_members(result: ClusteringRecord, cluster: int) -> list[tuple[str, str]]:
    members = result.description.members[cluster]
    groups = {"Typical": members.typical, "Unusual": members.unusual}
    if members.all_rows is not None:
        groups = {"Members": members.all_rows}
    return [(heading, _format_members(group)) for heading, group in groups.items() if group]


def _format_members(members: Sequence[Member]) -> str:
    if not any(member.name for member in members):
        return f"row{'s' * (len(members) > 1)} {', '.join(str(member.row) for member in members)}"
    names = [truncate_text(str(member), _MAX_MEMBER_WIDTH) for member in members]
    names = [
        f"{name} (row {member.row})" if names.count(name) > 1 else name
        for name, member in zip(names, members, strict=True)
    ]
    return ("; " if any("," in name for name in names) else ", ").join(names)


def _build_member_table(result: ClusteringRecord) -> TextTable:
    is_complete = result.description.members[0].all_rows is not None
    if result.k > _MAX_CARDS and not (is_complete or result.description.label_column):
        return TextTable("", [], [])
    rows = [
        [title if index == 0 else "", text if is_complete else f"{heading.lower()}: {text}"]
        for cluster, title in enumerate(result.cluster_titles)
        for index, (heading, text) in enumerate(_list_members(result, cluster))
    ]
    title = "Members, from the most typical to the most unusual" if is_complete else "Members"
    note = "Data rows count from 1. To name them, add --label-column." * (not result.description.label_column)
    return TextTable(title, ["cluster", result.description.label_column or "rows"], rows, note, prose=True)


def _build_cards(result: ClusteringRecord) -> Iterator[Card]:
    all_traits = find_traits(result.description.profiles, result.k, _MAX_CARD_TRAITS)
    for cluster, (traits, description) in enumerate(zip(all_traits, _describe_clusters(result), strict=True)):
        details = _list_members(result, cluster)
        if result.description.rules and (rule := result.description.rules[cluster]).conditions:
            coverage, precision = format_percent(rule.coverage), format_percent(rule.precision)
            accuracy = f"Covers {coverage} of the cluster; {precision} of its matches belong to it."
            details = [("Rule", format_conditions(rule.conditions)), ("", accuracy), *details]
        size = format_count(int(result.sizes[cluster]), "row")
        share = format_percent(result.fractions[cluster]) + (f" of {result.weight}" if result.weight else "")
        yield Card(
            cluster,
            result.cluster_names[cluster] if result.cluster_names else f"Cluster {cluster + 1}",
            [size, share, f"stability {result.structure.stability[cluster]:.2f}"],
            float(result.fractions[cluster]),
            description,
            [(trait.name + " (median)" * trait.is_median, *trait[1:4]) for trait in traits],
            details,
        )


def build_findings_json(result: ClusteringRecord) -> dict[str, Any]:
    """The `cluster_profiles` and `decision_rules` of `--json`."""
    description = result.description
    profiles = [
        {
            "cluster": cluster + 1,
            "name": result.cluster_names and result.cluster_names[cluster],
            "size": int(result.sizes[cluster]),
            "description": text,
            "columns": [_build_column_json(profile, cluster) for profile in description.profiles],
            **{
                key: group and [member._asdict() for member in group]
                for key, group in zip(("typical", "unusual", "members"), members, strict=True)
            },
        }
        for cluster, (text, members) in enumerate(
            zip(_describe_clusters(result), description.members, strict=True)
        )
    ]
    rules = [
        {
            "cluster": cluster,
            "rule": format_conditions(rule.conditions),
            **rule._asdict(),
            "conditions": [condition._asdict() for condition in rule.conditions],
        }
        for cluster, rule in enumerate(description.rules, 1)
        if rule.conditions
    ]
    return {"cluster_profiles": profiles, "decision_rules": rules}


def _build_column_json(profile: ColumnProfile, cluster: int) -> dict[str, Any]:
    record = {"column": profile.column, "clustered": profile.is_clustered, "separation": profile.separation}
    if not isinstance(profile, NumericProfile):
        entries = zip(profile.values, *profile.fractions[[cluster, -1]].tolist(), strict=True)
        categories = [
            {"value": value, "fraction": fraction, "overall_fraction": overall}
            for value, fraction, overall in sorted(entries, key=lambda entry: -round(entry[1], 9))
            if fraction
        ]
        return record | {"categories": categories}
    for name, values in (("mean", profile.means), ("median", profile.medians)):
        if values is not None:
            record |= {name: float(values[cluster]), f"overall_{name}": float(values[-1])}
    return record


def build_summary_sheet(result: ClusteringRecord) -> Iterator[list[Any]]:
    """The rows of a workbook's summary sheet. Numbers stay numbers, and fractions run from 0 to 1."""
    description = result.description
    yield from ([format_title(result)], [describe_structure(result.structure)], [])
    yield ["cluster", "rows", "share", "stability", "description", "rule", "precision", "coverage", "members"]
    for cluster, text in enumerate(_describe_clusters(result)):
        rule_cells: list[Any] = [None] * 3
        if description.rules and (rule := description.rules[cluster]).conditions:
            rule_cells = [
                format_conditions(rule.conditions),
                round(rule.precision, 4),
                round(rule.coverage, 4),
            ]
        yield [
            result.cluster_titles[cluster],
            int(result.sizes[cluster]),
            round(float(result.fractions[cluster]), 4),
            round(float(result.structure.stability[cluster]), 2),
            text,
            *rule_cells,
            ". ".join(f"{heading}: {names}" for heading, names in _list_members(result, cluster)),
        ]
    yield from ([], ["column", *result.cluster_titles, "all", "separation", "clustered"])
    for row in iterate_profile_rows(description.profiles):
        clustered = "yes" if row.profile.is_clustered else "no"
        yield [row.name, *row.values.tolist(), round(row.profile.separation, 4), clustered]
