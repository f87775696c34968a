"""The texts that generated columns are drawn from."""

import string
from itertools import product


def _words(text: str) -> list[str]:
    return text.split()


def _phrases(*choices: str) -> list[str]:
    return [" ".join(words) for words in product(*map(_words, choices))]


# A nation's place here is its number, which starts its phone numbers.
REGION_OF_NATION = {
    "ALGERIA": "AFRICA",
    "ARGENTINA": "AMERICA",
    "BRAZIL": "AMERICA",
    "CANADA": "AMERICA",
    "EGYPT": "MIDDLE EAST",
    "ETHIOPIA": "AFRICA",
    "FRANCE": "EUROPE",
    "GERMANY": "EUROPE",
    "INDIA": "ASIA",
    "INDONESIA": "ASIA",
    "IRAN": "MIDDLE EAST",
    "IRAQ": "MIDDLE EAST",
    "JAPAN": "ASIA",
    "JORDAN": "MIDDLE EAST",
    "KENYA": "AFRICA",
    "MOROCCO": "AFRICA",
    "MOZAMBIQUE": "AFRICA",
    "PERU": "AMERICA",
    "CHINA": "ASIA",
    "ROMANIA": "EUROPE",
    "SAUDI ARABIA": "MIDDLE EAST",
    "VIETNAM": "ASIA",
    "RUSSIA": "EUROPE",
    "UNITED KINGDOM": "EUROPE",
    "UNITED STATES": "AMERICA",
}
NATIONS = list(REGION_OF_NATION)
REGIONS = sorted(set(REGION_OF_NATION.values()))
CITIES = [f"{nation:9.9}{digit}" for nation in NATIONS for digit in range(10)]
ADDRESS_CHARACTERS = f"{string.digits}{string.ascii_letters} ,".encode()
MARKET_SEGMENTS = _words("AUTOMOBILE BUILDING FURNITURE HOUSEHOLD MACHINERY")

MANUFACTURERS = [f"MFGR#{number}" for number in range(1, 6)]
CATEGORIES = [f"{manufacturer}{number}" for manufacturer in MANUFACTURERS for number in range(1, 6)]
BRANDS = [f"{category}{number}" for category in CATEGORIES for number in range(1, 41)]
PART_TYPES = _phrases(
    "ECONOMY LARGE MEDIUM PROMO SMALL STANDARD",
    "ANODIZED BRUSHED BURNISHED PLATED POLISHED",
    "BRASS COPPER NICKEL STEEL TIN",
)
CONTAINERS = _phrases("JUMBO LG MED SM WRAP", "BAG BOX CAN CASE DRUM JAR PACK PKG")
COLORS = _words("""
    almond antique aquamarine azure beige bisque black blanched blue blush brown burlywood burnished
    chartreuse chiffon chocolate coral cornflower cornsilk cream cyan dark deep dim dodger drab firebrick
    floral forest frosted gainsboro ghost goldenrod green grey honeydew hot indian ivory khaki lace lavender
    lawn lemon light lime linen magenta maroon medium metallic midnight mint misty moccasin navajo navy olive
    orange orchid pale papaya peach peru pink plum powder puff purple red rose rosy royal saddle salmon sandy
    seashell sienna sky slate smoke snow spring steel tan thistle tomato turquoise violet wheat white yellow
""")
COLOR_PAIRS = [f"{first} {second}" for first in COLORS for second in COLORS]

ORDER_PRIORITIES = ["1-URGENT", "2-HIGH", "3-MEDIUM", "4-NOT SPECIFIED", "5-LOW"]
SHIP_MODES = ["AIR", "FOB", "MAIL", "RAIL", "REG AIR", "SHIP", "TRUCK"]

MONTHS = _words("January February March April May June July August September October November December")
WEEKDAYS = _words("Sunday Monday Tuesday Wednesday Thursday Friday Saturday")
SEASON_OF_MONTH = ["Winter"] * 3 + ["Spring"] + ["Summer"] * 4 + ["Fall"] * 2 + ["Christmas"] * 2
