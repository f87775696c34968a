-- count
select count(*), count(rating) from event;
-- sums
select sum(amount), sum(price), min(day), max(moment) from event;
-- floats
select avg(score), min(score), max(score * amount) from event;
-- variance
select kind, stddev(score) from event group by kind;
-- arithmetic
select sum(price * amount * (1 - rating / 10)), sum(amount % 7), sum(amount // 3) from event;
-- case
select sum(case when amount < 100 then 1 when amount < 500 then 2 else coalesce(rating, 9) end) from event;
-- all-survive
select sum(price), count(*) from event where amount >= 0 and day > date '2000-01-01' and kind <> 'none';
-- half-survive
select sum(price), count(*) from event where amount < 500;
-- one-row
select * from event where id = 777;
-- sparse-lookup
select count(*), sum(amount) from event where owner_token = 0;
-- float-filter
select count(*), sum(amount) from event where score > 70;
-- or-filter
select count(*) from event where amount < 10 or rating = 5 or kind = 'buy';
-- few-groups
select kind, count(*), sum(price), avg(amount) from event group by kind;
-- months
select date_trunc('month', moment), count(*), sum(amount) from event group by 1;
-- day-parts
select year(day), dayofweek(day), hour(moment), count(*) from event group by all;
-- many-groups
select owner, count(*), sum(amount) from event group by owner;
-- skewed-groups
select hot_owner, sum(amount) as total from event group by hot_owner order by total desc, hot_owner limit 10;
-- sparse-groups
select count(*), max(total) from (select visit, sum(amount) as total from event group by visit);
-- pair-groups
select count(*), max(total) from (select owner, day, sum(amount) as total from event group by owner, day);
-- having
select owner_token, count(*) from event group by owner_token having count(*) > 20;
-- count-distinct
select count(distinct visit) from event;
-- grouped-distinct
select kind, count(distinct owner) from event group by kind;
-- distinct
select distinct kind, amount, rating from event;
-- dense-join
select country, sum(price) from event join account on owner = account.id group by country;
-- skewed-join
select sum(amount * credit) from event join account on hot_owner = account.id;
-- sparse-join
select country, sum(amount) from event join account on owner_token = token group by country;
-- left-join
select count(*), count(amount), sum(credit) from account left join event on owner = account.id and amount < 100;
-- self-join
select count(*), sum(b.amount) from event a join event b on a.visit = b.visit where a.amount < 200;
-- anti-join
select count(*) from account where not exists (select 1 from event where owner = account.id and kind = 'buy');
-- correlated
select count(*) from event e where amount > (select avg(amount) from event where owner = e.owner);
-- union
select count(*) from (select owner from event where amount < 300 union select id from account where credit < 99);
-- like
select count(*) from event where note like '%jasper%77%';
-- text-length
select kind, max(length(note)) from event group by kind;
-- text-prefix
select left(note, 3), count(*) from event group by 1;
-- text-groups
select name, sum(amount) as total from event join account on owner = account.id
group by name order by total desc, name limit 10;
-- text-distinct
select count(distinct note) from event;
-- top-k
select id, score from event order by score desc, id limit 100;
-- text-top-k
select id, note from event order by note, id limit 100;
-- large-result
select id, day, amount, price from event where amount < 500;
-- large-text-result
select id, note from event where amount < 200;
-- large-join-result
select event.id, amount, country from event join account on owner = account.id where credit < 5000;
-- full-sort
select id, amount from event order by amount, id;
-- sparse-sort
select visit, id from event order by visit, id;
-- text-sort
select name, credit from account order by name;
