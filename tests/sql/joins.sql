-- a star
select yr, brand, sum(cents) from sale, calendar, item, store
where sale.day = calendar.day and sale.item = item.item and sale.store = store.store
  and yr = 2020 and size < 5 and region in (1, 3) group by yr, brand order by yr, brand;
-- a snowflake
select title, count(*) from sale join store using (store) join region using (region) group by title;
-- sparse keys
select score, count(*) from sale join buyer using (buyer) where score > 2 group by score;
-- repeated keys
select id, percent from sale join offer using (item) where percent > units;
-- composite keys
select id, percent from sale join offer using (item, store);
-- text keys
select brand, count(*) from sale join item on sale.colour = item.colour and size = 3 group by brand;
-- float and 128-bit keys
select count(*), sum(b.cents) from sale a join sale b on a.weight = b.weight and a.vast = b.vast;
-- NULLs that match
select count(*), sum(percent) from sale join offer on sale.store is not distinct from offer.store;
-- left, one match
select id, brand, size, cost from sale left join item on sale.item = item.item and size < units;
-- left, many matches
select id, percent from sale left join offer on sale.item = offer.item and percent > units;
-- left, long lists
select item.item, count(percent), count(*) from item left join offer using (item) group by 1;
-- right
select title, name from store right join region using (region);
-- full
select store.region, region.region, title, name from store full join region on store.region = region.region;
-- cross
select count(*), sum(a.store * b.region) from store a, region b where a.store > b.region;
-- a cycle
select count(*), sum(percent) from sale, store, offer, item
where sale.store = store.store and offer.store = store.store and sale.item = item.item and offer.percent = item.size;
-- an empty side
select count(*), count(label) from sale left join vacant using (item);
-- either of two joins
select count(*) from sale, item where (sale.item = item.item and size = 2 and units < 9) or (sale.item = item.item and brand = 'B3' and gift);
-- keys that are expressions
select count(*) from sale join store on sale.item % 40 = store.store + 1;
-- left, with lists on one device only
select name, percent from store left join (select * from offer where item = 7) on store.store + 4 = item;
-- a run of keys that is as long as the column's codes, but ends in NULL
select count(*) from sale join (select id from sale where id > 0 union all select null) other on sale.id is not distinct from other.id;
