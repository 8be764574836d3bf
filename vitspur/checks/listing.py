"""These are all the checks, in the order in which they run and the report shows them."""

from vitspur.checks.background.check import Background
from vitspur.checks.base import Check, EditingCheck
from vitspur.checks.concepts.check import Concepts
from vitspur.checks.consistency.check import Consistency
from vitspur.checks.groups.check import GroupAccuracy
from vitspur.checks.masked_attention import MaskedAttention
from vitspur.checks.names.check import Names
from vitspur.checks.occlusion import Occlusion
from vitspur.checks.ood.check import OodDetection
from vitspur.checks.properties.check import Properties
from vitspur.checks.rollout.check import Rollout
from vitspur.checks.slices.check import Slices
from vitspur.checks.suspects.check import Suspects

GROUPS = GroupAccuracy()
# Those that go beyond the predictions themselves.
FURTHER_CHECKS: list[Check] = [
    Background(),
    Concepts(),
    Properties(),
    Names(),
    Suspects(),
    Occlusion(),
    Consistency(),
    MaskedAttention(),
    Rollout(),
    OodDetection(),
    Slices(),
]
CHECKS = [GROUPS, *FURTHER_CHECKS]
EDITING_CHECKS = [check for check in CHECKS if isinstance(check, EditingCheck)]
