"""The risks that a rule can bound."""

from sureset.certification.risk import Risk
from sureset.certification.risks.error import ErrorRisk
from sureset.certification.risks.missed import MissedRisk

# In the order that they are certified. Error comes last, since it must allow for all the others.
RISKS: dict[str, Risk] = {risk.name: risk for risk in (MissedRisk(), ErrorRisk())}
