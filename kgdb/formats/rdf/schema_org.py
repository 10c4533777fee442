"""The JSON-LD context of schema.org, reduced to the entries that affect the parsed triples.

The published context also maps each term to itself under `@vocab`. It coerces a property's values
to IRIs if its range includes URL but not Text, and likewise to Date.
"""

import re

from kgdb.formats.rdf.namespaces import FIXED_PREFIXES, WELL_KNOWN_PREFIXES

CONTEXT_URL_PATTERN = re.compile(
    r"https?://(www\.)?schema\.org/?#?(docs/jsonldcontext\.json(ld)?)?", re.IGNORECASE
)

_NAMESPACE = "http://schema.org/"
_PROPERTIES_BY_TYPE = {
    "@id": """
        acquireLicensePage actionableFeedbackPolicy afterMedia archivedAt associatedDisease
        beforeMedia benefitsSummaryUrl codeRepository colleague colorSwatch constraintProperty
        contentUrl correctionsPolicy discussionUrl diseasePreventionInfo diseaseSpreadStatistics
        diversityPolicy diversityStaffingReport documentation downloadUrl duringMedia embedUrl
        ethicsPolicy gameLocation gettingTestedInfo hasGS1DigitalLink hasMap hasMolecularFunction
        healthPlanMarketingUrl image inCodeSet inDefinedTermSet installUrl isBasedOn isBasedOnUrl
        isInvolvedInBiologicalProcess isLocatedInSubcellularLocation isPartOf labelDetails
        layoutImage license logo mainEntityOfPage map maps masthead merchantReturnLink
        missionCoveragePrioritiesPolicy newsUpdatesAndGuidelines noBylinesPolicy originalMediaLink
        paymentUrl prescribingInfo publicTransportClosuresInfo publishingPrinciples
        quarantineGuidelines relatedLink replyToUrl sameAs schoolClosuresInfo screenshot sdLicense
        season serviceUrl significantLink significantLinks speakable target targetUrl thumbnailUrl
        tourBookingPage trackingUrl travelBans unnamedSourcesPolicy url usageInfo
        verificationFactCheckingPolicy webFeed
    """,
    "Date": """
        applicationStartDate auditDate availabilityEnds availabilityStarts birthDate commentTime
        dateCreated dateDeleted dateIssued dateModified datePosted datePublished dateRead
        dateVehicleFirstRegistered deathDate dissolutionDate endDate exceptDate expectedArrivalFrom
        expectedArrivalUntil expires foundingDate guidelineDate lastReviewed legislationDate
        legislationDateOfApplicability legislationDateVersion merchantReturnDays modelDate
        observationDate orderDate paymentDueDate previousStartDate priceValidUntil productionDate
        purchaseDate releaseDate scheduledPaymentDate scheduledTime sdDatePublished startDate
        uploadDate validFrom validThrough validUntil vehicleModelDate
    """,
}
CONTEXT: dict[str, object] = {
    "@vocab": _NAMESPACE,
    "id": "@id",
    "type": "@type",
    "HTML": "rdf:HTML",
    "schema": _NAMESPACE,
    "dcat": "http://www.w3.org/ns/dcat#",
    "dcterms": WELL_KNOWN_PREFIXES["dct"],
    **{prefix: WELL_KNOWN_PREFIXES[prefix] for prefix in ("dc", "dct", "foaf")},
    **{prefix: FIXED_PREFIXES[prefix] for prefix in ("owl", "rdf", "rdfs", "skos", "xsd")},
    **{
        name: {"@type": value_type}
        for value_type, names in _PROPERTIES_BY_TYPE.items()
        for name in names.split()
    },
}
