-- exists and not exists
select id from sale s where exists (select * from offer o where o.item = s.item)
  and not exists (select * from offer o where o.store = s.store and o.percent < s.units);
-- in and not in
select id, store in (select store from offer where percent > 50), item not in (select item from item where size > 4) from sale;
-- not in, with a NULL
select count(*) from sale where store not in (select store from offer where percent > 3);
-- a correlated aggregate
select count(*) from sale s join item i using (item)
where brand = 'B7' and cents < (select avg(cents) from sale t where t.item = i.item);
-- the count of nothing
select item, (select count(*) from offer o where o.item = i.item) from item i;
-- few rows against many
select id from sale s where id < 20 and exists (select * from sale t where t.item = s.item and t.cents > s.cents + 5000000);
-- a CTE used twice
with totals as (select store, sum(weight) w from sale group by store)
select store from totals where w = (select max(w) from totals);
-- union all
select item, colour, weight from sale where id < 30 union all select item, brand, null from item where size = 1;
-- union
select colour from sale union select colour from item;
-- a limit inside
select sum(cents) from (select cents from sale order by cents desc, id limit 17 offset 3);
