-- without keys
select count(*), count(units), sum(units), avg(price), min(colour), max(shipped), min(weight), sum(weight) from sale;
-- sums past 64 bits
select gift, sum(big), sum(vast), sum(cents::bigint * cents * 90000), min(big), max(big) from sale group by gift;
-- extremes of 128-bit values
select store, min(vast), max(vast), count(distinct units) from sale group by store;
-- over no rows
select count(*), sum(big), min(vast), max(weight), max(note) from sale where cents < 0;
-- keys with NULLs
select colour, gift, store, count(*), sum(price) from sale group by all;
-- keys that need several words
select big, weight, vast, count(*) from sale where id < 900 group by all;
-- keys that follow from a unique column
select id, note, weight, sum(percent) from sale join offer using (item) group by all;
-- distinct values and filters
select colour, count(distinct buyer), sum(distinct units), count(*) filter (where gift), count(distinct weight)
from sale group by colour having count(*) > 540;
-- distinct rows
select distinct day, gift from sale;
-- spread
select store, var_samp(weight), stddev_pop(cents) from sale group by store;
-- groups of groups
select n, count(*) from (select item, count(*) n from sale group by item) group by n;
