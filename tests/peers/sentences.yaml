# Model-written sentences that Coqui can read. It fails on digits in Hindi and on ordinals in Czech.
en:
  - 'Mrs. Okafor paid $1,250.75 for the "antique" clock.'
  - Dr. Lee and Capt. Ross met on the 22nd at St. Mary's.
  - The ferry costs £8, or 9.50€ if you pay on board.
  - Rainfall rose by 3.25% between 1998 and 2021.
  - Hill & Sons Ltd. shipped 1,000,000 crates to Ft. Worth.
  - It was 31° outside, so Sgt. Diaz stayed in room 007.
  - "Write to help@example.org   about ticket #482."
  - Rev. Cole, Col. Park, Maj. Wu and Gen. Ito came 1st, 2nd, 3rd and 4th.
  - Mr. Adams Jr., Esq. owes the Hon. Lt. Grey of Acme Co. $1.
  - Drs. Patel and Young left at 10:45 — didn’t they?
es:
  - La Sra. Ortega pagó 1.250,75€ por el reloj.
  - El Dr. Ruiz y la Dra. Vidal viven en el 3er piso.
  - ¿De verdad cuesta $21 el billete de las 8?
  - La lluvia aumentó un 3,25% desde 1998.
  - Pérez & Co. envió 1.000.000 de cajas a St. Domingo.
  - ¡Hacía 41° en la 2ª planta!
  - "Escribe a ayuda@ejemplo.es por el caso #482."
  - El Sr. Gil Jr. cambió £300 en Viajes Ltd. ayer.
  - Quedó 5º, y los 10os no recibieron "nada".
  - El niño contó 101 cigüeñas en 0,5 horas.
fr:
  - Mme. Lefèvre a payé 1.250,75€ pour l'horloge.
  - Le Dr. Roux habite au 1er, sa sœur au 4ème.
  - Ce billet coûte $71 ou £80, à vous de voir.
  - La pluie a augmenté de 3,25% depuis 1998.
  - Morel & Co. a livré 1 000 000 de caisses à St. Malo.
  - Il faisait 31° pour la 1re étape du 20e tour.
  - "Écrivez à aide@exemple.fr pour le dossier #482."
  - Mr. Blanc Jr. dirige "Voyages Ltd." depuis 91 jours.
  - « Où sont les 200€ ? » demanda-t-elle.
  - Le train de 10h45 a 0,5 minute de retard.
de:
  - Fr. Köhler zahlte 1.250,75€ für die Uhr.
  - Dr. Weiß kommt am 3. Oktober nach St. Gallen.
  - Die Fähre kostet $21 oder £18.
  - Der Regen nahm seit 1998 um 3,25% zu.
  - Bauer & Co. lieferte 1.000.000 Kisten.
  - Draußen waren es 31° und drinnen 19.
  - "Schreiben Sie an hilfe@beispiel.de wegen Fall #482."
  - Otto Jr. wurde am 24.12.2001 "pünktlich" geboren.
  - ÜBER 101 Störche flogen in 0,5 Stunden vorbei.
  - Der Zug um 10:45 kostet nur 1€ mehr.
it:
  - Il Sig. Conti ha pagato 1.250,75€ per l'orologio.
  - Il Dr. Greco abita al 3° piano.
  - Il traghetto costa $21 oppure £18.
  - La pioggia è aumentata del 3,25% dal 1998.
  - Ferri & Co. ha spedito 1.000.000 di casse a St. Stefano.
  - È arrivata 2ª nella 10a gara.
  - "Scrivi a aiuto@esempio.it per il caso #482."
  - Marco Jr. dirige la "Viaggi Ltd." da 23 anni.
  - Perché 108 cicogne in 0,5 ore?
  - Il treno delle 10:45 costa 1€ in più.
pt:
  - A Sra. Nunes pagou 1.250,75€ pelo relógio.
  - O Dr. Melo e a Dra. Reis moram no 3º andar.
  - O barco custa $20 ou £18.
  - A chuva aumentou 3,25% desde 1998.
  - Lopes & Co. enviou 1.000.000 de caixas para St. Amaro.
  - Faziam 31° na 2ª etapa.
  - "Escreva para ajuda@exemplo.pt sobre o caso #482."
  - O Sr. Paz Jr. dirige a "Viagens Ltd." há 16 anos.
  - Não vi 101 cegonhas em 0,5 horas.
  - O comboio das 10:45 custa 21€ à ida.
pt-br:
  - A Dra. Reis atendeu 16 crianças no 1º dia.
pl:
  - P. Wójcik zapłaciła 1.250,75€ za zegar.
  - Dr. Zając mieszka przy ulicy Sw. Anny 12.
  - Prom kosztuje $22, a autobus 5€.
  - Bilet za £18 jest droższy niż ten za $5.
  - Opady wzrosły o 3,25% od 1998 roku.
  - Król & Syn wysłał 1.000.000 skrzyń.
  - Było 31° w dniu 2º etapu.
  - "Napisz na pomoc@example.org w sprawie #482."
  - M. Lis Jr. widział "aż" 101 bocianów.
  - Pociąg o 10:45 spóźnił się 0,5 godziny.
tr:
  - B. Şahin saat için 1.250€ ödedi.
  - Dr. Öztürk İzmir'de 3. katta oturuyor.
  - Vapur $21 ya da £18 tutuyor.
  - Yağış 1998 yılından beri %3,25 arttı.
  - Kaya & Oğulları 1.000.000 sandık gönderdi.
  - Hava 31° iken 2nci etap başladı.
  - "Dosya #482 için yardim@example.org adresine yazın."
  - Byk. Ünlü otelde "tam" 101 oda var.
  - IŞIK 4üncü, Ömer 9uncu, İpek 5inci oldu.
  - Tren 10:45 yerine 12.5 dakika geç kalktı.
ru:
  - Г-жа Орлова заплатила 1,250.75€ за часы.
  - Д-р Белов живёт на 3-й улице.
  - Паром стоит $21, а автобус 5€.
  - Билет за £18 дороже, чем за $5.
  - Осадки выросли на 3,25% с 1998 года.
  - Фирма "Лес & Сад" отправила 1,000,000 ящиков.
  - Было 31° утром 2-го мая.
  - "Пишите на help@example.org по делу #482."
  - Г-н Ершов занял 1-е место, а его 2-я лодка утонула.
  - Поезд в 10:45 опоздал на 0.5 часа.
nl:
  - Mevr. Smit betaalde €1.250,75 voor de klok.
  - Dr. Bos woont op de 3de verdieping.
  - De veerboot kost $21 of £18.
  - De regen nam sinds 1998 met 3,25% toe.
  - Vos & Zonen verzond 1.000.000 kisten.
  - Het was 31° tijdens de 8ste etappe.
  - "Mail naar hulp@example.org over zaak #482."
  - Dhr. Kok en Jhr. Van Dam werden "samen" 2e.
  - Zoë telde 22 ooievaars in 0,5 uur.
  - De trein van 10:45 kost 1€ meer.
cs:
  - P. Dvořák zaplatil 1.250,75€ za hodiny.
  - Dr. Černá a Ing. Malý bydlí v čísle 12 u řeky.
  - Trajekt stojí $21 nebo 18€.
  - Lístek za £18 je příliš drahý.
  - Srážky vzrostly o 3,25% od roku 1998 do dneška.
  - Král & syn poslal 1.000.000 beden.
  - Venku bylo 31° a uvnitř 19 stupňů.
  - "Pište na pomoc@example.org kvůli případu #482 hned."
  - Viděl "přesně" 101 čápů za 2€.
  - Vlak v 10:45 měl 0,5 hodiny zpoždění.
ar:
  - دفعت ليلى 1.250,75€ ثمن الساعة.
  - يسكن الطبيب في الطابق 3ث من المبنى.
  - تكلف العبارة $21 أو £18.
  - زاد المطر بنسبة 3,25% منذ 1998.
  - أرسل سمير & أولاده 1.000.000 صندوق.
  - كانت الحرارة 31° في الصباح.
  - "اكتب إلى help@example.org بشأن الطلب #482."
  - هل رأيت "حقًا" 101 طائر؟
  - وصل القطار في 10:45، بعد ٣ ساعات.
  - احتفلنا بالذكرى 20ين مع 12 صديقًا.
zh-cn:
  - 王女士花了1250.75元买这座钟。
  - 会议定在2024年3月15日上午10:45。
  - 船票要$21，或者£18。
  - 自98年以来，降雨量增加了3.25%。
  - 工厂运走了1020300箱茶叶和22000多个杯子。
  - 外面有31°，2/3的人留在家里。
  - 请拨打+86 13800000000或010-12345678。
  - 这家B2B公司的编号是40082，对吗？
  - 他说："一斤苹果5块2毛，2千克就够了！"
  - 305房间住着3位银行行长（都姓曾）。
zh:
  - 我们走了200里，看见１２只鸟。
hu:
  - Dr. Kővári 1.250,75€ árat fizetett az óráért.
  - Pista b. a 3. emeleten lakik.
  - A komp $21 vagy £18 lesz.
  - Az eső 3,25%-kal nőtt 1998 óta.
  - A Tóth & Fia 1.000.000 ládát küldött.
  - Kint 31° volt az 5ödik napon.
  - "Írjon a help@example.org címre a #482 ügyben."
  - Anna nőv. "pontosan" 2001 gólyát látott.
  - A 10:45-ös vonat 0,5 órát késett.
  - Ő lett a 2ik, én a 8adik.
ko:
  - 김 선생님은 시계값으로 $1250.75를 냈습니다.
  - 우리는 3번째 골목에서 만났어요.
  - 배표는 £18 또는 21€입니다.
  - 1998년 이후 비가 3.25% 늘었다.
  - 공장은 상자 1.000.000개를 보냈다.
  - 2차 경기 날은 31°였습니다.
  - "#482 건은 help@example.org로 보내세요."
  - 그는 "정말" 황새 101마리를 보았을까?
  - 10:45 기차는 7번 승강장에서 떠납니다.
  - R&D 팀은 닭갈비 12,000원어치를 먹었다.
ja:
  - 田中さんは時計に1,250円を払いました。
  - 会議は2024年3月15日の10:45からです。
  - 船の切符は$21、または18€です。
  - 雨は3.25%増えました。
  - 「コーヒーを二杯ください」と彼女は言った。
  - 外は31°で、とても暑かった！
  - Dr. Satoは"東京"へ行きますか？
  - ｶﾀｶﾅと１２３とＡＢＣを  書いた。
  - 第3回の大会で、ちょっとだけ走った。
  - R&D部のメールはhelp@example.orgです。
hi:
  - सीमा ने घड़ी के लिए सौ $ दिए।
  - डॉ. वर्मा तीसरी मंज़िल पर रहते हैं।
  - नाव का टिकट बीस £ का है।
  - बारिश तीन % बढ़ गई।
  - राम & श्याम ने १०० डिब्बे भेजे।
  - बाहर तापमान ३१° था।
  - "मदद के लिए Help@Example.org पर लिखें।"
  - क्या तुमने "सचमुच" सारस देखे?
  - "कमरा # पाँच   खाली है।"
  - गाड़ी २०२४ में ₹५० की थी!
