"""The rules that ignore the target: what people do today."""

from neural_coherence._methods.rule import Rule, Verdict, never

SOURCE_VALIDATION = Rule(lambda run, head: Verdict(run.merit), reads_target=False, reads_source_moments=never)
LAST = Rule(
    lambda run, head: Verdict(run.steps.astype(float)), reads_target=False, reads_source_moments=never
)
