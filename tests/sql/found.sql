-- a cast after a typed literal
select timestamp '2020-02-01 10:00:00'::date - date '2020-01-01'::date, date '2020-1-2'::varchar, -integer '7'::text::float;
-- new texts in the condition of an outer join
select id, percent from sale left join offer on sale.item = offer.item and (note || colour like '%e1%' or percent::text < colour);
-- new texts in the condition of a full join or a subquery
select title, name, exists (from sale where sale.store = store.store and reverse(note) > name || title)
from region full join store on region.region = store.region and store::varchar like '1%';
-- years that do not have four digits
select strftime(d, '%Y'), century(d), yearweek(d)
from (select shipped + 40000 * (units * 2 - 20) as d from sale where id < 200 union all select date '9999-12-31' + 1);
-- a flag is one character
select reverse('a🇩🇪🇫🇷🇮');
-- VALUES at the start of a join in parentheses
select title, name from region left join ((values (1), (3)) v(n) join store on n = store) on n = region.region;
-- new texts for fewer rows than their buffer holds
select trim(note) || colour from sale where regexp_matches(note, '^dun 1[0-9] ');
-- zeros before a long year
select year(try_cast(t as date)) from (values ('03382020-02-29'), ('13382020-02-29')) v(t);
-- NaN in a grouped expression
select weight in ('nan'::double, 10.0), count(*) from sale group by weight in ('nan'::double, 10.0);
