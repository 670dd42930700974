# Those of sentences.yaml that Coqui misreads, each with Coqui's words and the words that take their place.
en:
  'Write to help@example.org   about ticket #482.': {hash four hundred and eighty-two: number four eight two}
  The ferry costs £8, or 9.50€ if you pay on board.: {'euro,': 'euros,'}
  Rainfall rose by 3.25% between 1998 and 2021.: {'one thousand, nine hundred and ninety-eight and two thousand and': nineteen ninety-eight and twenty}
  It was 31° outside, so Sgt. Diaz stayed in room 007.: {'degree outside, so sergeant diaz stayed in room': 'degrees outside, so sergeant diaz stayed in room zero zero'}
  Drs. Patel and Young left at 10:45 — didn’t they?: {'ten:forty-five': ten forty-five}
es:
  ¡Hacía 41° en la 2ª planta!: {segundo: segunda}
fr:
  Morel & Co. a livré 1 000 000 de caisses à St. Malo.: {zéro zéro: million}
  Il faisait 31° pour la 1re étape du 20e tour.: {premier: première}
  Le train de 10h45 a 0,5 minute de retard.: {dixhquarante-cinq: dix heures quarante-cinq}
de:
  Fr. Köhler zahlte 1.250,75€ für die Uhr.: {Euro und fünfundsiebzig Cent: euro und fünfundsiebzig cent}
  Dr. Weiß kommt am 3. Oktober nach St. Gallen.: {dritte: dritten}
  Die Fähre kostet $21 oder £18.: {Dollar oder achtzehn Pfund.: dollar oder achtzehn pfund.}
  Der Regen nahm seit 1998 um 3,25% zu.: {eintausendneunhundertachtundneunzig um drei Komma: neunzehnhundertachtundneunzig um drei komma}
  Bauer & Co. lieferte 1.000.000 Kisten.: {Million: million}
  Draußen waren es 31° und drinnen 19.: {neunzehnte: neunzehn.}
  'Schreiben Sie an hilfe@beispiel.de wegen Fall #482.': {vierhundertzweiundachtzigste: vierhundertzweiundachtzig.}
  Otto Jr. wurde am 24.12.2001 "pünktlich" geboren.: {vierundzwanzig Komma eins zwei.zweitausendeins: vierundzwanzigsten dezember zweitausendeins}
  ÜBER 101 Störche flogen in 0,5 Stunden vorbei.: {Komma: komma}
  Der Zug um 10:45 kostet nur 1€ mehr.: {'zehn:fünfundvierzig kostet nur ein Euro': zehn uhr fünfundvierzig kostet nur ein euro}
it:
  È arrivata 2ª nella 10a gara.: {secondo nella decimo: seconda nella decima}
  Il treno delle 10:45 costa 1€ in più.: {'dieci:quarantacinque': dieci e quarantacinque}
pt:
  Faziam 31° na 2ª etapa.: {segundo: segunda}
  O comboio das 10:45 custa 21€ à ida.: {'dez:quarenta e cinco custa vinte': dez e quarenta e cinco custa vinte e um euros}
pl:
  Bilet za £18 jest droższy niż ten za $5.: {funt osiemnaście jest droższy niż ten za dolar pięć.: osiemnaście funtów szterlingów jest droższy niż ten za pięć dolarów amerykańskich.}
  Było 31° w dniu 2º etapu.: {stopnie: stopni}
  Pociąg o 10:45 spóźnił się 0,5 godziny.: {'dziesięć:czterdzieści': dziesięć czterdzieści}
tr:
  B. Şahin saat için 1.250€ ödedi.: {binikiyüzelli€: binikiyüzelli avro}
  Vapur $21 ya da £18 tutuyor.: {dolar yirmibir ya da sterlin onsekiz: yirmibir dolar ya da onsekiz sterlin}
  Yağış 1998 yılından beri %3,25 arttı.: {'üç,yirmibeş': üç virgül iki beş}
  Tren 10:45 yerine 12.5 dakika geç kalktı.: {'on:kırkbeş yerine onikincibeş': on kırkbeş yerine oniki virgül beş}
ru:
  Билет за £18 дороже, чем за $5.: {'фунт восемнадцать дороже, чем за доллар пять.': 'восемнадцать британских фунтов стерлингов дороже, чем за пять долларов.'}
  Осадки выросли на 3,25% с 1998 года.: {процентов: процента}
  Поезд в 10:45 опоздал на 0.5 часа.: {'десять:сорок': десять сорок}
nl:
  De regen nam sinds 1998 met 3,25% toe.: {duizendnegenhonderdachtennegentig: negentien honderd achtennegentig}
  De trein van 10:45 kost 1€ meer.: {'tien:vijfenveertig': tien uur vijfenveertig}
cs:
  Trajekt stojí $21 nebo 18€.: {dolar dvacet jedna nebo osmnáct€.: dvacet jedna amerických dolarů nebo osmnáct euro.}
  Lístek za £18 je příliš drahý.: {libra osmnáct: osmnáct britských liber}
  Srážky vzrostly o 3,25% od roku 1998 do dneška.: {procento: procenta}
  Venku bylo 31° a uvnitř 19 stupňů.: {stupně: stupňů}
  Vlak v 10:45 měl 0,5 hodiny zpoždění.: {'deset:čtyřicet': deset čtyřicet}
ar:
  دفعت ليلى 1.250,75€ ثمن الساعة.: {ريالاً و خمس و سبعون هللة: يورو خمسة و سبعون}
  تكلف العبارة $21 أو £18.: {ريالاً أو ثمانية عشر ريالاً.: دولار أو ثمانية عشر جنيه.}
  زاد المطر بنسبة 3,25% منذ 1998.: {', خمس و عشرون': فاصلة اثنان خمسة}
  وصل القطار في 10:45، بعد ٣ ساعات.: {'عشرة:خمسة و أربعون، بعد ٣': عشرة و خمسة و أربعون، بعد ثلاثة}
zh-cn:
  会议定在2024年3月15日上午10:45。: {',si4shi2wu3': dian3si4shi2wu3fen1}
  船票要$21，或者£18。: {',er4shi2yi1,huo4zhe3 ying1bang4 shi2ba1': 'er4shi2yi1mei3yuan2,huo4zhe3shi2ba1ying1bang4'}
  305房间住着3位银行行长（都姓曾）。: {ling2: bai3ling2}
hu:
  Dr. Kővári 1.250,75€ árat fizetett az óráért.: {'euro, hetvenöt cents': euró hetvenöt}
  A komp $21 vagy £18 lesz.: {dollars vagy tizennyolc pounds sterling: dollár vagy tizennyolc font}
  Az eső 3,25%-kal nőtt 1998 óta.: {százalék -kal: százalék-kal}
  A 10:45-ös vonat 0,5 órát késett.: {'tíz:negyvenöt-ös': tíz óra negyvenöt-ös}
ko:
  배표는 £18 또는 21€입니다.: {pa-undeu sibpal ttoneun isib-il€ibnida.: sibpalpa-undeu ttoneun isib-il yulo ibnida.}
  공장은 상자 1.000.000개를 보냈다.: {cheongaeleul: baegmangaeleul}
  2차 경기 날은 31°였습니다.: {do yeoss-seubnida.: do-yeoss-seubnida.}
  10:45 기차는 7번 승강장에서 떠납니다.: {'sib:sasib-o': sib sasib-o}
  R&D 팀은 닭갈비 12,000원어치를 먹었다.: {sib-i-won-eochileul: man icheon-won-eochileul}
ja:
  船の切符は$21、または18€です。: {'wa$21, mata wa 18': 'wa 21 dollar, mata wa 18 euro'}
  雨は3.25%増えました。: {3.25%: 3.25 percent}
  外は31°で、とても暑かった！: {'de,': 'do de,'}
hi:
  राम & श्याम ने १०० डिब्बे भेजे।: {१००: एक सौ}
  बाहर तापमान ३१° था।: {३१: इकतीस}
  गाड़ी २०२४ में ₹५० की थी!: {२०२४ में ₹५०: दो हज़ार चौबीस में पचास भारतीय रुपए}
