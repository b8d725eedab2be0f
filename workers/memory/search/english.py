"""What search knows of English. Text in other languages is matched by its words alone."""

# Searched for only when a query has nothing else.
STOP_WORDS = frozenset(
    """
    a about above after again against all also am an and another any anything are aren as at be because been before
    being below between both but by can cannot could couldn did didn do does doesn doing don done down during each
    either else ever for from further had hadn has hasn have haven having he her here hers herself him himself his how
    i if in into is isn it its itself just many may me might more most much must my myself no nor not of off on once
    only onto or other our ours ourselves out over own same shall she should shouldn so some someone something such
    than that the their theirs them themselves then there these they this those through to too toward towards under
    until up upon us very was wasn we were weren what when where whether which while who whom whose why will with
    within without would wouldn yet you your yours yourself yourselves
    """.split()  # noqa: SIM905
)

# Words that frame a question about a conversation, and that the message sought would seldom use.
# Words that ask for a command or for a changed file, for a list of either, and others that such a question has.
RUNNING = "command commands exec execute executed executes invoke invoked launch launched ran run running runs"
CHANGING = """
    added change changed changes changing created deleted edit edited editing edits file files modified modify overwrote
    removed rewrote touched updated write written wrote
"""
LISTS = ("commands", "files")
AROUND_ACTIONS = """
    add agent already code create delete exit fail failed first happened last latest recently remove session sessions
    succeed succeeded time touch turn
"""

FRAMING = """
    according ago answer ask attitude based compare consider conversation currently describe discuss etc example
    experience express feel get give go happen include involve kind like likely long make mention often opinion
    particular per react reaction receive recent recently refer regarding related respond response say share sort
    specific take talk tell thing think time type use various view way
"""

FIRST_PERSON = "i my we our me"

# Words by which a message places an event in time.
TIME_WORDS = """
    yesterday today tonight tomorrow ago last next recently since week weekend month year monday tuesday wednesday
    thursday friday saturday sunday fri january february march april june july august september october november
    december spring summer autumn winter
"""

# Forms that a stemmer cannot join, each run beginning with the one that stands for the rest. Those that are as often
# another word (left, bit, rose, lay, ground) are not here.
IRREGULAR = """
    become became, begin began begun, bite bitten, blow blew blown, break broke broken, bring brought, build built,
    burn burnt, buy bought, catch caught, choose chose chosen, come came, deal dealt, dig dug, draw drew drawn,
    dream dreamt, drink drank drunk, drive drove driven, eat ate eaten, fall fell fallen, feed fed, feel felt,
    fight fought, find found, fly flew flown, forget forgot forgotten, forgive forgave forgiven, freeze froze frozen,
    get got gotten, give gave given, go went gone goes, grow grew grown, hang hung, hear heard, hide hid hidden,
    hold held, keep kept, know knew known, lead led, learn learnt, lend lent, lose lost, make made, mean meant,
    meet met, overcome overcame, pay paid, rebuild rebuilt, rewrite rewrote rewritten, ride rode ridden, ring rang,
    run ran, say said, see saw seen, seek sought, sell sold, send sent, shake shook shaken, shoot shot, show shown,
    sing sang sung, sink sank sunk, sit sat, sleep slept, speak spoke spoken, spend spent, stand stood,
    steal stole stolen, stick stuck, strike struck, swim swam swum, take took taken, teach taught, tear tore torn,
    tell told, think thought, throw threw thrown, understand understood, wake woke woken, wear wore worn, win won,
    write wrote written, child children, man men, woman women, person people, foot feet, tooth teeth, mouse mice,
    wife wives, knife knives, shelf shelves, half halves, index indices, analysis analyses,
    favorite favourite fave fav, color colour, center centre, theater theatre, neighbor neighbour, gray grey,
    behavior behaviour, flavor flavour, license licence, organize organise, realize realise, program programme
"""

# Each run is of words that people use for one another.
SYNONYMS = """
    mother mom mum mommy, father dad daddy, grandmother grandma granny, grandfather grandpa, child kid kiddo youngster,
    family fam, friend buddy pal, spouse husband wife partner hubby, girlfriend gf, boyfriend bf,
    colleague coworker teammate, boss manager, marry marriage wedding, dog puppy pup doggo pooch, cat kitten kitty,
    photo picture pic photograph photography, movie film flick, book novel, song track tune, concert gig,
    television tv, job work career profession occupation, company business firm startup, shop store,
    buy purchase, car vehicle, bike bicycle cycling, home house apartment, trip travel vacation holiday journey visit,
    city town, university college school, class course lesson workshop, study learn, teacher tutor instructor,
    doctor physician doc, ill illness sick disease, injury injure hurt, die death, exercise workout gym fitness,
    run jog, hike trek trail, competition contest tournament tourney championship, award prize trophy medal,
    game match, meal dish food recipe, gift present, hobby pastime, start begin, finish complete, stop quit,
    fix repair mend, create make build, choose pick select decide, move relocate, attend join participate,
    suggest recommend advice advise tip, help support assist, plan intend, goal aim dream ambition,
    inspire inspiration motivate, enjoy love, happy glad joy, afraid scared fear, worry anxious nervous,
    relax unwind destress calm, problem issue trouble, challenge difficulty struggle setback obstacle,
    accident crash, cost price, name call, birthday bday, childhood kid young, beach sea ocean, forest woods,
    big large huge, small little tiny, error bug failure, delete remove, database db, repository repo,
    config configuration settings, directory folder, documentation docs, application app, production prod,
    kubernetes k8s, authentication auth login, deploy deployment release, postgres postgresql
"""

# A question names the kind and a message names the thing: the first word of each run finds the others.
KINDS = """
    pet dog puppy pup cat kitten rabbit hamster parrot turtle snake lizard,
    animal dog cat horse bird fish cow sheep rabbit turtle snake bear deer pet,
    family mother mom father dad parent sister brother son daughter aunt uncle cousin grandma grandpa wife husband kid,
    parent mother mom mum father dad, sibling sister brother, child son daughter baby,
    sport football soccer basketball baseball tennis golf hockey volleyball swimming running surfing skiing boxing,
    exercise running yoga swimming weights cycling walking pilates training,
    instrument piano guitar violin drums flute cello clarinet saxophone trumpet,
    music song band album concert jazz rock pop classical rap singer,
    art painting drawing sketch sculpture pottery, book read author, movie watch,
    food cook bake eat dinner lunch salad soup pasta pizza chicken sandwich,
    dessert cake pie cookie pudding tart brownie chocolate, drink coffee tea beer wine juice soda,
    outdoor hiking camping fishing climbing kayaking picnic,
    event party festival conference concert fair parade wedding ceremony,
    color red orange yellow green blue purple pink black white brown gray,
    vehicle truck van motorcycle, health doctor hospital sick pain injury surgery
"""
