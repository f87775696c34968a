-- logic in three values
select id, gift and units > 9, gift or units > 9, not gift, gift is true, gift is not false, units is null,
  units between 3 and store, units not in (1, 2, null), units in (store, 4), units is distinct from store
from sale where id < 400;
-- choices
select id, case units when 1 then 'one' when 2 then colour end, case when gift then price else units end,
  coalesce(units, store, -1), ifnull(colour, 'none'), nullif(units, 7), if(gift, weight, price),
  greatest(units, store), least(colour, 'dun', null), greatest(shipped, date '2021-01-01')
from sale where id < 400;
-- a branch that is not taken cannot fail
select id, case when units <> 0 then cents // units end, case when cents < 30000 then cents::smallint end,
  coalesce(id, colour::integer) from sale where id < 400;
-- integer arithmetic
select id, cents + units, store - units, cents::bigint * cents, cents / 7, units // 2, units % 2, mod(cents, -9),
  -units, abs(units), sign(units), round(cents, -3), big::hugeint * 1000, vast // 1
from sale where id < 400;
-- decimal arithmetic
select id, price + 0.005, price - units, price * price, price / 3, price % 7.5, round(price, 1), round(-price),
  trunc(price, 1), floor(-price), ceil(price), vast + 1, abs(vast), sign(price)
from sale where id < 400;
-- floating-point functions
select id, round(weight), round(weight / 3, 2), floor(weight), ceil(weight), weight % 2, sqrt(cents), exp(weight),
  ln(cents), log(cents), log2(cents), log10(cents), pow(weight, 2), units ^ 3, sin(weight), cos(weight), tan(weight),
  degrees(weight), radians(weight) * pi(), isnan(weight), isinf(weight * 1e308), isfinite(weight)
from sale where id < 400;
-- casts between numbers
select id, price::integer, weight::tinyint, weight::decimal(6, 2), price::decimal(7, 1), price::float, vast::double,
  gift::integer, units::boolean, try_cast(cents as smallint), try_cast(units as utinyint), try_cast(vast as bigint)
from sale where id < 400;
-- casts to and from text
select id, units::varchar, price::varchar, weight::varchar, gift::varchar, shipped::varchar, paid::varchar,
  cents::varchar::bigint, shipped::varchar::date, try_cast(colour as integer), try_cast(split_part(note, ' ', 2) as double)
from sale where id < 400;
-- text functions of a few distinct values
select colour, length(colour), upper(colour), lower(colour), substring(colour, 2, 3), left(colour, -1), right(colour, 2),
  trim(colour, 'an'), ltrim(colour, 'g'), rtrim(colour, 'n'), lpad(colour, 6, '*'), rpad(colour, 7, 'é.'),
  replace(colour, 'e', 'EE'), reverse(colour), split_part(colour, ' ', -1), strpos(colour, 'r'), position('u' in colour),
  colour || '!', concat(colour, null, 1), concat_ws('-', colour, null, 'x')
from sale where id < 100;
-- text functions of many distinct values
select id, length(note), strpos(note, 'u'), substring(note, units, 4), left(note, 3) = 'écr', right(note, 2) < colour,
  upper(note), trim(note) = note, note || colour, replace(note, ' ', ''), note in ('blue 1 dun', 'absent')
from sale;
-- patterns
select id, note like 'a%', note like '%green', note like '%e%1%u%', note not like '_cru%', note ilike 'CORAL%',
  note like '%!%%' escape '!', note like colour || '%', starts_with(note, colour), ends_with(note, 'n'),
  contains(note, '12'), regexp_matches(note, '[0-9]{4}'), regexp_full_match(colour, '.*n'), colour similar to 'b.*'
from sale;
-- parts of dates
select shipped, year(shipped), quarter(shipped), month(shipped), week(shipped), day(shipped), dayofweek(shipped),
  isodow(shipped), dayofyear(shipped), isoyear(shipped), yearweek(shipped), decade(shipped), century(shipped),
  monthname(shipped), dayname(shipped), last_day(shipped), strftime(shipped, '%d/%m/%Y')
from sale where id < 400;
-- parts of timestamps
select id, extract(hour from paid), date_part('minute', paid), second(paid), millisecond(paid), microsecond(paid),
  epoch(paid), paid::date, date_trunc('quarter', paid), date_trunc('week', paid), date_trunc('minute', paid),
  strftime(paid, '%H:%M:%S')
from sale where id < 400;
-- arithmetic on dates
select id, shipped + units, shipped - 30, shipped - date '2020-02-29', shipped + interval 1 month,
  paid - interval '1 year 2 days 3 hours', paid + interval (units) day, shipped + units * interval '2 weeks',
  date_add(shipped, interval 1 year), date_diff('month', shipped, paid), date_diff('hour', paid, shipped),
  make_date(2020, store % 12 + 1, 28), shipped < paid, shipped >= '2021-03-04'
from sale where id < 400;
-- slices that repeat
select left(note, 2), right(note, 3), substring(note, -9, 1), upper(left(note, 1)), count(*) from sale group by all;
-- slices that seldom repeat, in order
select id, substring(note, 3, 5), right(note, 0), case when units > 9 then left(note, 6) end from sale where cents % 3 > 0;
