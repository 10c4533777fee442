"""Plain-language summaries of evaluation reports, for the CLI and the service."""

from collections.abc import Mapping, Sequence
from typing import Any

ALL_LEAKED_WARNING = "A known inverse or twin gives each of these away, so the figures flatter."
MAX_LISTED_NAMES = 6


def format_headline(report: Mapping[str, Any]) -> str:
    """Summarize a link prediction report in one sentence: Hits@1, Hits@10 and MRR."""
    low, high = report["mrr_interval"]
    return (
        f"On {_describe_test_triples(report)}, the right answer came first "
        f"{report['hits@1']:.0%} of the time and among the first ten {report['hits@10']:.0%} of "
        f"the time (MRR {report['mrr']:.3f}, 95% interval {low:.3f} to {high:.3f})."
    )


def describe_link_prediction(report: Mapping[str, Any]) -> str:
    """Summarize a link prediction report, with its baseline and any caveats."""
    baseline = report["popularity"]
    sentences = [
        format_headline(report),
        f"Guessing each relation's most popular answers gets {baseline['hits@1']:.0%} and "
        f"{baseline['hits@10']:.0%} (MRR {baseline['mrr']:.3f}).",
    ]
    if not report["beats_popularity"]:
        # A backtest judges the links by relation, and marks those that cannot be relied on.
        advice = "" if report.get("backtest") else ", so do not rely on its links"
        sentences.append(f"The model does no better than that{advice}.")
    sentences += [ALL_LEAKED_WARNING] * report["all_given_away"]
    if leaked := report["given_away"]:
        sentences.append(
            f"Another {leaked['queries'] // 2:,} hidden facts are given away by a known inverse "
            f"or twin, and are counted apart (MRR {leaked['mrr']:.3f})."
        )
    if count := report["facts_with_unseen_entities"]:
        sentences.append(f"The figures include {count:,} facts about entities new to the model.")
    if constrained := report.get("type_constrained"):
        sentences.append(
            "Type-constrained figures have fewer candidates, so do not compare them with others. "
            f"They count as misses the {constrained['outside']:,} answers that are new to their "
            "side of a relation."
        )
    return " ".join(sentences)


def describe_backtest(backtest: Mapping[str, Any]) -> str:
    """Summarize the result of `Predictor.backtest`, or return "" if that is empty."""
    if not backtest:
        return ""
    top_100, top_1000 = backtest["precision@100"], backtest["precision@1000"]

    def format_precisions(method: str) -> str:
        return f"{method} {top_100[method]:.0%} and {top_1000[method]:.0%}"

    neighbourhood = [name for name in top_1000 if name not in ("kgdb", "popularity")]
    neighbourhood.sort(key=lambda name: (-top_1000[name], -top_100[name]))
    baselines = ["popularity"] * ("popularity" in top_1000) + neighbourhood[:1]
    comparison = f" ({'; '.join(map(format_precisions, baselines))})" if baselines else ""
    held_out_count = backtest["held_out"]
    limit = ""
    if held_out_count < 1000:
        limit = f", so the best 1,000 cannot exceed {held_out_count / 1000:.0%}"
    sentences = [
        f"In a backtest, {top_100['kgdb']:.0%} of the best 100 new links and "
        f"{top_1000['kgdb']:.0%} of the best 1,000 were held-out facts{comparison}.",
        f"These are lower bounds, estimated from a sample: only the {held_out_count:,} held-out "
        f"facts count as right, and links that are really missing do not{limit}.",
    ]
    if backtest["predates_update"]:
        sentences.append("The backtest dates from training, before the model was updated.")
    methods = backtest["baseline_relations"]
    for method in sorted(set(methods.values())):
        names = format_names([name for name in methods if methods[name] == method])
        sentences.append(f"For {names}, kgdb uses {method}, which beat the model.")
    if relations := backtest["chance_relations"]:
        sentences.append(describe_chance_relations(relations))
    return " ".join(sentences)


def describe_chance_relations(relations: Sequence[str]) -> str:
    """Return a sentence on `relations`, which the default publication omits."""
    return (
        f"The links of {format_names(relations)} did no better than chance in the backtest, so "
        "they are published only if their relation is named (--relation)."
    )


def format_names(names: Sequence[str]) -> str:
    """Quote and join up to `MAX_LISTED_NAMES` of `names`, and count the others."""
    items = [repr(name) for name in names[:MAX_LISTED_NAMES]]
    if len(names) > MAX_LISTED_NAMES:
        items.append(f"{len(names) - MAX_LISTED_NAMES:,} more")
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def describe_relation_prediction(report: Mapping[str, Any]) -> str:
    """Summarize a relation prediction report, with its baseline."""
    low, high = report["mrr_interval"]
    baseline = report["popularity"]
    warning = "" if report["beats_popularity"] else " The model does no better than that."
    return (
        f"On {_describe_test_triples(report)}, the right relation came first "
        f"{report['hits@1']:.0%} of the time "
        f"(MRR {report['mrr']:.3f}, 95% interval {low:.3f} to {high:.3f}). Guessing the most "
        f"frequent relations gets {baseline['hits@1']:.0%} (MRR {baseline['mrr']:.3f}).{warning}"
    )


def describe_classification(report: Mapping[str, Any]) -> str:
    """Summarize a triple classification report, with the source of its negatives."""
    low, high = report["accuracy_interval"]
    is_generated = report["negatives"] == "generated"
    sentences = [
        f"Of {_describe_test_triples(report)} and {report['false_triples']:,} false triples "
        f"{'made from them' if is_generated else 'of the source'}, {report['accuracy']:.1%} were "
        f"judged rightly (95% interval {low:.1%} to {high:.1%}). The thresholds were chosen on "
        f"validation, where they get {report['validation_accuracy']:.1%}."
    ]
    if is_generated:
        sentences.append("Compare this only with figures for the same false triples.")
    sentences += [ALL_LEAKED_WARNING] * report["all_given_away"]
    if leaked_count := report["facts_given_away"]:
        sentences.append(
            f"Another {leaked_count:,} facts, which a known inverse gives away, are left out."
        )
    return " ".join(sentences)


def describe_extraction(report: Mapping[str, Any]) -> str:
    """Summarize the candidates and the fusion methods of a fact extraction report."""
    label_source = "their labels" if report["truth"] == "labels" else "the graph's held-out facts"
    sentences = [
        f"Of {report['candidates']:,} test candidates, {report['true_candidates']:,} are true by "
        f"{label_source}. The method 'bonus' adds 1 for a relation among a pair's best "
        f"{report['top']}; 'weighted' gives the text a weight of {report['text_weight']:.2f}, "
        f"chosen on {report['validation_candidates']:,} other candidates."
    ]
    if count := report["text_only_candidates"]:
        sentences.append(f"{count:,} have a name that is new to the model, and keep their score.")
    reasons = {
        "no_relation": "mentions of no relation",
        "trained_pair": "candidates whose pair the model was trained on",
        "other_split": "candidates that are facts of the graph's other held-out split",
    }
    if counts := [f"{n:,} {reasons[reason]}" for reason, n in report["left_out"].items() if n]:
        sentences.append(f"Left out: {'; '.join(counts)}.")
    return " ".join(sentences)


def describe_leakage(report: Mapping[str, Any]) -> str:
    """Summarize a `LeakageReport` that was converted to a dictionary."""
    on_test = report["measured_on"] == "test"
    subject, other = ("test facts", "a training fact") if on_test else ("facts", "another fact")
    return (
        f"Leakage: of the {report['facts']:,} {subject}, {report['linked']:.1%} join two entities "
        f"that {other} links, and {report['answered']:.1%} are answered by inverting a relation "
        f"(inverse pairs: {len(report['pairs']):,})."
    )


def _describe_test_triples(report: Mapping[str, Any]) -> str:
    """Return a noun phrase with the number of evaluated triples, for the summary."""
    subject = f"{report['relation']!r} facts" if report["relation"] else "facts"
    count = f"{report['facts']:,}"
    if total := report.get("sampled_from"):
        count = f"a sample of {count} of the {total:,}"
    return f"{count} {subject} hidden from the model"
