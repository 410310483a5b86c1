"""What exports call their columns: those of Shopify, WooCommerce, GA4, Segment, Snowplow, Merchant Center,
Amazon Personalize and the usual public logs."""

from collections.abc import Iterable

from afra.data.sources.names import plain_name

# Likeliest first. A column matches a word by its plain name, with or without `id` at the end.
WORDS = {
    "user": "user customer customeruser person shopper member account buyer household reviewer uid",
    "email": "email customeremail billingemail emailbilling buyeremail useremail",
    "visitor": "visitor client userpseudo anonymous domainuser cookie fullvisitor networkuser deviceid browserid",
    "session": "session usersession domainsession visit",
    "item": (
        "item article product content sku lineitemsku tisku productsku itemsku outfit movie book asin stockcode aid "
        "itemcode productcode variant variantsku model"
    ),
    "time": (
        "timestamp eventtimestamp eventtime derivedtstamp collectortstamp datetime ts eventdate date time createdat "
        "clickedat occurredat orderdate invoicedate datecreated"
    ),
    "order": "step order sequence seq timeframe eventindex hitnumber ordernumber",
    "basket": "basket order tiorder transaction ordernumber orderno invoiceno invoice invoicenumber receipt ordername",
    "value": "revenue itemrevenue productnetrevenue linetotal salesvalue value eventvalue amount",
    "price": "lineitemprice unitprice itemcost itemprice tiprice price",
    "quantity": "quantity qty lineitemquantity productqty tiquantity units",
    "action": "action eventtype eventname event interaction interactiontype behavior behaviour behaviortype type",
    "status": "status orderstatus",
    "label": "label clicked isclick liked",
    "rating": "rating stars overall score",
    "entity": "entity entitytype",
    "context": "country device platform store shop market premise channel dvcetype",
    "name": "name title productname itemname producttitle lineitemname tiname movietitle prodname posttitle",
    "description": "description shortdescription productdescription bodyhtml detaildesc summary",
    "created": "createdat created creationtimestamp datecreated publishedat published releasedate launchdate",
    "available": (
        "available availability instock isavailable stockstatus stock stockquantity stocklevel inventory "
        "inventoryquantity variantinventoryqty"
    ),
    "property": "property attribute key metakey",
    "property value": "value metavalue propertyvalue attributevalue",
    "amount": "price cost rating weight year",
    "measure": "price cost total revenue quantity qty amount discount tax count index position rank status",
    "other id": "gtin ean upc isbn mpn barcode sku handle id",
}
WHO = ("user", "email", "visitor", "session")


def called(roles: str | tuple[str, ...], names: Iterable[str]) -> list[str]:
    """The columns named as those roles' are, likeliest first."""
    plain = {name: plain_name(name) for name in names}
    return list(dict.fromkeys(name for word in _words(roles) for name in plain if plain[name] in (word, f"{word}id")))


def hinting(roles: str | tuple[str, ...], names: Iterable[str]) -> list[str]:
    """The columns whose names hold one of those roles' words."""
    words = [word for word in _words(roles) if word not in ("aid", "uid", "ean")]  # as in `paid`, `fluid` and `mean`
    return [name for name in names if any(word in plain_name(name) for word in words)]


def all_words() -> list[str]:
    return ["id", *(word + end for word in _words(tuple(WORDS)) for end in ("", "id"))]


def _words(roles: str | tuple[str, ...]) -> list[str]:
    return [word for role in ((roles,) if isinstance(roles, str) else roles) for word in WORDS[role].split()]
