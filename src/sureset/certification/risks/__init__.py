"""The risks that a rule can bound."""

from sureset.certification.risk import Risk
from sureset.certification.risks.error import Error
from sureset.certification.risks.missed import Missed

# In the order that they are certified. Error comes last, since it must allow for all the others.
RISKS: dict[str, Risk] = {risk.name: risk for risk in (Missed(), Error())}
