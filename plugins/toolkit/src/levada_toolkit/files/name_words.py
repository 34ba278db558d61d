"""Words that columns are often named with: the kinds of things, and not the things themselves."""

from functools import cache

_ENGLISH = """
    id no nr num number key code ref reference sku uuid iso index name surname firstname
    lastname username first last full given family nickname title label tag text word
    term phrase sentence question answer subject topic message body content description
    desc detail summary note comment remark reason result outcome status state stage
    phase step level grade rank score rating class type kind category group section team
    role position job occupation department dept division unit branch office site
    location place address street city town county district province region zone area
    country nation nationality continent capital language lang locale zip postcode
    postal phone telephone tel mobile fax email mail contact url link website domain
    host server path file filename folder source target destination origin from to by
    user login account owner holder author artist album genre publisher person people
    member employee staff manager customer client supplier vendor company firm
    organization organisation employer student teacher guest player parent child gender
    sex age birth dob date day week month quarter year time timestamp period start end
    created updated modified due product item article part model brand make version
    color colour size weight height width length depth volume species animal fruit order
    invoice project task event action method channel priority severity qty quantity
    count amount price cost value rate net gross tax vat balance debit credit revenue
    sale salary fee currency percent share shop store course school symbol abbreviation
    field column col variable attribute property parameter setting option input output
    old new left right foo bar flag active printed prepared driver car vehicle home away
    actor actress director movie film book chapter verse song track band singer composer
    writer editor producer studio show series episode season character hero game sport
    league club coach winner loser opponent match round venue stadium festival award
    prize wine grape beer drink food dish meal recipe ingredient cuisine flavor flavour
    restaurant hotel room building floor desk seat airport airline flight station route
    stop line port ship river lake mountain island planet element material metal
    substance drug medicine disease diagnosis symptom treatment therapy patient doctor
    nurse hospital clinic ward gene protein sample specimen organism genus breed pet
    plant tree flower crop habitat diet university college faculty degree major tutor
    lecturer instructor professor pupil candidate party voter election president leader
    mayor religion ethnicity race dialect translation meaning definition synonym acronym
    alias original english spanish french german italian portuguese chinese japanese
    lemma token pos prefix suffix pattern rule condition operator operation function
    command argument module package library license repository table schema database
    entity object predicate relation node edge src dst dest sender recipient receiver
    buyer seller payer payee partner agent broker contractor tenant landlord
    manufacturer maker carrier warehouse depot outlet market industry sector segment
    business agency institution ministry service plan policy program programme campaign
    device platform system browser application app software tool machine equipment asset
    resource component feature issue problem cause solution risk impact goal skill hobby
    interest activity shift weekday holiday forename middle initial spouse father mother
    husband wife friend mentor supervisor boss assignee reporter reviewer approver
    requester applicant attendee participant speaker visitor volunteer resident
    profession municipality locality village borough parish territory neighborhood
    neighbourhood hometown birthplace residence timezone direction style theme shape
    format mode tier variant variety choice response prompt sentiment emotion review
    feedback quote headline heading caption keyword image photo icon document attachment
    password permission access environment cluster network ticker stock fund payment
    transaction expense latitude longitude elevation altitude serial interval duration
    distance temperature speed metric measure indicator iata icao faa isin cusip sedol
    isbn issn ean upc gtin asin vin bic swift fips nuts naics sic icd doi
"""
_OTHERS = """
    nom prénom prenom ville pays adresse société libellé montant prix quantité produit
    catégorie nome apelido cidade país pais morada endereço cliente produto valor preço
    quantidade data estado nombre apellido ciudad dirección fecha producto precio
    cantidad importe tipo código categoría cognome città indirizzo vorname nachname
    stadt ort land straße strasse plz kunde firma datum betrag preis menge anzahl
    artikel bezeichnung beschreibung bemerkung abteilung kategorie konto bank iban blz
    kontoname sortierung solde numéro
    inhaber kontoinhaber kontonummer zeitraum saldo währung compte période conta cuenta
    naam voornaam achternaam plaats adres namn navn imię nazwisko nazwa miasto имя
    фамилия город название дата auteur titre matricule équipe entreprise métier poste
    rue région département commune langue marque modèle couleur autor autora título
    empresa cargo departamento provincia município bairro distrito equipo equipa marca
    modelo idioma descripción descrição titel mitarbeiter filiale standort lieferant
    hersteller marke farbe sprache beruf verein gruppe bundesland gemeinde wert autore
    titolo paese regione prodotto azienda descrizione omschrijving klant bedrijf
    gemeente страна адрес клиент товар отдел
    姓名 名称 城市 地址 日期 名前 氏名 住所 客户 省份 部门 国家 类型 产品 公司
    备注 状态 会社 部署 이름 주소
"""


@cache
def name_words() -> frozenset[str]:
    return frozenset(_ENGLISH.split() + _OTHERS.split())
