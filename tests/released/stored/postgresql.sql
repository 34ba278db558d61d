CREATE TABLE public._levada_state (
    id text NOT NULL,
    target text,
    name text,
    state text,
    saved text
);
CREATE TABLE public.inbox_append (
    id bigint,
    name text
);
CREATE TABLE public.killed_committing (
    id bigint,
    name text
);
CREATE TABLE public.killed_halfway (
    id bigint,
    name text
);
CREATE TABLE public.one_region_append (
    id integer NOT NULL,
    region character varying(10),
    amount numeric(10,2),
    updated_at timestamp with time zone,
    note text
);
CREATE TABLE public.one_region_upsert (
    id integer NOT NULL,
    region character varying(10),
    amount numeric(10,2),
    updated_at timestamp with time zone,
    note text
);
CREATE TABLE public.orders (
    id integer NOT NULL,
    region character varying(10),
    amount numeric(10,2),
    updated_at timestamp with time zone,
    note text
);
CREATE TABLE public.orders_append (
    id integer NOT NULL,
    region character varying(10),
    amount numeric(10,2),
    updated_at timestamp with time zone,
    note text
);
CREATE TABLE public.orders_upsert (
    id integer NOT NULL,
    region character varying(10),
    amount numeric(10,2),
    updated_at timestamp with time zone,
    note text
);
CREATE TABLE public.two_regions_append (
    id integer NOT NULL,
    region character varying(10),
    amount numeric(10,2),
    updated_at timestamp with time zone,
    note text
);
CREATE TABLE public.two_regions_upsert (
    id integer NOT NULL,
    region character varying(10),
    amount numeric(10,2),
    updated_at timestamp with time zone,
    note text
);
INSERT INTO public._levada_state VALUES ('136fa49b04c3a104f18e86ff1789f1d40ff91e5c9afb11c78c7b11ceaadefd43', 'orders_append', 'columns:<folder>/jobs/orders_append.yaml', '{"id":"id","region":"region","amount":"amount","updated_at":"updated_at","note":"note"}', '2027-01-01');
INSERT INTO public._levada_state VALUES ('f1bb218980859c838a1bd76e327f0f73415179d89be71d7c178b406828ca2d84', 'orders_append', '0a2e788395d0e32219c26d0a2127da4a', '{"cursor":"2025-03-01T10:30:00Z","value":"2025-03-01T10:30:00Z","field":"updated_at","floor":"2025-03-01T09:30:00Z","seen":"DBjPu8VooSKTFHKlGpsjx7+mK6W17ag3Ih+iwZo5WkBXM20xbIGjYCvL4rzGS9+0tMdQkAOeYuO5lcJbymIrOoRBn1anI7Ed"}', '2027-01-01');
INSERT INTO public._levada_state VALUES ('c2d829b5b72b08ebe2270396d586d87f76f29324956335c2948eae0487ee04ed', 'orders_append', 'commit:69d1018e8e63f209de8a725bd910454e', '"20270101-105116-dcfa6f"', '2027-01-01');
INSERT INTO public._levada_state VALUES ('82a523a5e7f9a0cacf8a4739fcd4526c63b896aa8538d0f7f2990129929a5106', 'one_region_append', 'columns:one_region_append', '{"id":"id","region":"region","amount":"amount","updated_at":"updated_at","note":"note"}', '2027-01-01');
INSERT INTO public._levada_state VALUES ('d5fd9e48cf5cde75f66f4fd88167ee8f34fed6946c435246ee585cb02fe9b40e', 'one_region_append', '28794e37eab21117033faf0b92dbbf63', '{"cursor":"2025-03-01T10:00:00Z","value":"2025-03-01T10:00:00Z","field":"updated_at","floor":"2025-03-01T10:00:00Z","seen":"DBjPu8VooSKTFHKlymIrOoRBn1anI7Ed"}', '2027-01-01');
INSERT INTO public._levada_state VALUES ('ac99d2842e11ab21f346b55e07c086a68f4a34fc8036941ae1a68958a80fecba', 'one_region_append', 'commit:5dd03e122eb61efeb2b5d7f0e6b1a612', '"20270101-105117-042f48"', '2027-01-01');
INSERT INTO public._levada_state VALUES ('98f6c585c4bc8444b3992ded658d297ad83665f815aa2bfd7f6f573cf06d30de', 'two_regions_append', 'commit:641ad17fffd0ae305fb38c67d6913134', '"20270101-105117-9b443b"', '2027-01-01');
INSERT INTO public._levada_state VALUES ('f01b509ea508407cee0d28a8bf32750a113e76d0d08735c0ea7646b24ea43597', 'two_regions_append', 'columns:two_regions_append', '{"id":"id","region":"region","amount":"amount","updated_at":"updated_at","note":"note"}', '2027-01-01');
INSERT INTO public._levada_state VALUES ('6b9b0bdfadf006121d1502fac6fdf4d14f53b8263811ab6e4265da94e7a216ed', 'two_regions_append', 'd3f27872ba83b098801742fbb7f7c1f3', '{"cursor":"2025-03-01T10:30:00Z","value":"2025-03-01T10:30:00Z","field":"updated_at","floor":"2025-03-01T10:30:00Z","seen":"Gpsjx7+mK6W17ag3tMdQkAOeYuO5lcJb"}', '2027-01-01');
INSERT INTO public._levada_state VALUES ('3c1909df33c6919f1e4c73a159760ec47e089bd8809904e896914c854912c25e', 'two_regions_append', 'commit:97c138e3e273584b3c24888c920858b8', '"20270101-105118-989458"', '2027-01-01');
INSERT INTO public._levada_state VALUES ('74075b6b16bf01a438e04b6bbecd37ad016d43b3e05f2979667c9486508429b8', 'inbox_append', 'columns:<folder>/jobs/inbox_append.yaml', '{"id":"id","name":"name"}', '2027-01-01');
INSERT INTO public._levada_state VALUES ('6b3853b47c3c8719c9a4729255d11f7f4a72aa1222b26c0afd532f3262229200', 'inbox_append', 'c77d53b88df50f5972efc57ee018a1fc', '{"files":{"<folder>/jobs/inbox/monday.csv":"22-1740830400000000000","<folder>/jobs/inbox/tuesday.csv":"14-1740830400000000000"}}', '2027-01-01');
INSERT INTO public._levada_state VALUES ('ef6e07ad676837fdd2ee956e0a46c599cc193e9a7b7adfbc34fa4dbf91d29f15', 'inbox_append', 'commit:2d745504f892e51ec157f287ed667a24', '"20270101-105118-3d61e4"', '2027-01-01');
INSERT INTO public._levada_state VALUES ('91e477df9a89721ebc720a34e0a6986651a6bb1e9104839ab4a87a6b2f67267c', 'orders_upsert', 'columns:<folder>/jobs/orders_upsert.yaml', '{"id":"id","region":"region","amount":"amount","updated_at":"updated_at","note":"note"}', '2027-01-01');
INSERT INTO public._levada_state VALUES ('dfb2f5b440ee419af2ab598d9336a82d2eb36c26cd097606a1e7697704bb13db', 'orders_upsert', '4897b08ac042b7d3b96cae27b4c20add', '{"cursor":"2025-03-01T10:30:00Z","value":"2025-03-01T10:30:00Z","field":"updated_at","floor":"2025-03-01T09:30:00Z","seen":"DBjPu8VooSKTFHKlGpsjx7+mK6W17ag3Ih+iwZo5WkBXM20xbIGjYCvL4rzGS9+0tMdQkAOeYuO5lcJbymIrOoRBn1anI7Ed"}', '2027-01-01');
INSERT INTO public._levada_state VALUES ('8431887e5ecdf60dc0898a8c8a84bfb3deba8c5b651b441058e113e682bfdb6d', 'orders_upsert', 'commit:528f9ad6c63fadb86d4025bb93b450dd', '"20270101-105118-8bf0b4"', '2027-01-01');
INSERT INTO public._levada_state VALUES ('491fa7f0fa8f0440c30a578fb9e798a516a5307014e95fb80305b0913633f46e', 'one_region_upsert', 'columns:one_region_upsert', '{"id":"id","region":"region","amount":"amount","updated_at":"updated_at","note":"note"}', '2027-01-01');
INSERT INTO public._levada_state VALUES ('405af1b9c02c75852a41a755bf2e6e0f85243382b5dc353b20e3b93f34ea8f26', 'one_region_upsert', '54ee6e443f41a680ba2eb2b116e6ce4c', '{"cursor":"2025-03-01T10:00:00Z","value":"2025-03-01T10:00:00Z","field":"updated_at","floor":"2025-03-01T10:00:00Z","seen":"DBjPu8VooSKTFHKlymIrOoRBn1anI7Ed"}', '2027-01-01');
INSERT INTO public._levada_state VALUES ('d110058c2e24347b1fbba8079729cf7f5db06ed214b1b028a20001c29a2a2730', 'one_region_upsert', 'commit:6682dd6c1566e08af4df33feced19f02', '"20270101-105119-494cee"', '2027-01-01');
INSERT INTO public._levada_state VALUES ('1f93f0165b54639c61a6bbc340fdcc395e7ff542f8fde69c318f39c2abadc25c', 'two_regions_upsert', 'commit:9c402875c623b517e65bc311cdfe9140', '"20270101-105119-0fe28d"', '2027-01-01');
INSERT INTO public._levada_state VALUES ('03541d6d0b61153ced0fe8390842ea9def38f640e7430e659bf4d95a60c1f3fb', 'two_regions_upsert', 'columns:two_regions_upsert', '{"id":"id","region":"region","amount":"amount","updated_at":"updated_at","note":"note"}', '2027-01-01');
INSERT INTO public._levada_state VALUES ('43e5ebaf5f86c9061b979d316dff96837c56ec615a696110824cc7bdf9ac47d6', 'two_regions_upsert', '96f85ffe9edfd94bb8f3d93cf41e656a', '{"cursor":"2025-03-01T10:30:00Z","value":"2025-03-01T10:30:00Z","field":"updated_at","floor":"2025-03-01T10:30:00Z","seen":"Gpsjx7+mK6W17ag3tMdQkAOeYuO5lcJb"}', '2027-01-01');
INSERT INTO public._levada_state VALUES ('6f08d587124219e8607ffb7d7647fc61a1f9749a44ebaf017b117bd9147b224c', 'two_regions_upsert', 'commit:bbc9471a476d4b8e6f9f9a31058153d2', '"20270101-105120-f9755c"', '2027-01-01');
INSERT INTO public._levada_state VALUES ('62dbc824fb2fb507939a52c1a9e6d763ebb55bab57a83fe944310abda87600a2', 'killed_halfway', 'columns:<folder>/jobs/killed_halfway.yaml', '{"id":"id","name":"name"}', '2027-01-01');
INSERT INTO public._levada_state VALUES ('95f00cb8aa67b583a3eb3b93c8766bd2214150de8cd6f195101ca60022d1a719', 'killed_halfway', 'progress:<folder>/jobs/killed_halfway.yaml:sql:csv', '{"run":"20270101-105207-d70d08","records":"3210530b29ec24d6","rows":4,"written":4,"position":"contacts.csv, line 5"}', '2027-01-01');
INSERT INTO public._levada_state VALUES ('9bba17e6e7fe364fac51ef55f0de4dd8af48bd0a8cac7bc4c5d085ce83ce8f9a', 'killed_committing', 'columns:<folder>/jobs/killed_committing.yaml', '{"id":"id","name":"name"}', '2027-01-01');
INSERT INTO public._levada_state VALUES ('5dbb3edb8f74504a162782a78c5240c05bd23de3abfa6e4741f593e3091861b8', 'killed_committing', 'commit:f5308bc88cf94d81b76d4fa66492db15', '"20270101-105208-f7b0f1"', '2027-01-01');
INSERT INTO public.inbox_append VALUES (1, 'Ana');
INSERT INTO public.inbox_append VALUES (2, 'Luís');
INSERT INTO public.inbox_append VALUES (3, 'Mei');
INSERT INTO public.killed_committing VALUES (1, 'Ana');
INSERT INTO public.killed_committing VALUES (2, 'Luís');
INSERT INTO public.killed_committing VALUES (3, 'Mei');
INSERT INTO public.killed_committing VALUES (4, 'Mei');
INSERT INTO public.killed_committing VALUES (5, 'Omar');
INSERT INTO public.killed_committing VALUES (6, 'Zoë');
INSERT INTO public.killed_committing VALUES (7, 'Ivo');
INSERT INTO public.killed_halfway VALUES (1, 'Ana');
INSERT INTO public.killed_halfway VALUES (2, 'Luís');
INSERT INTO public.killed_halfway VALUES (3, 'Mei');
INSERT INTO public.killed_halfway VALUES (4, 'Mei');
INSERT INTO public.one_region_append VALUES (1, 'north', 1.25, '2025-03-01 08:00:00+00', NULL);
INSERT INTO public.one_region_append VALUES (3, 'north', 3.25, '2025-03-01 09:30:00+00', NULL);
INSERT INTO public.one_region_append VALUES (4, 'north', 4.25, '2025-03-01 10:00:00+00', 'café');
INSERT INTO public.one_region_append VALUES (6, 'north', 6.25, '2025-03-01 10:00:00+00', 'café');
INSERT INTO public.one_region_upsert VALUES (1, 'north', 1.25, '2025-03-01 08:00:00+00', NULL);
INSERT INTO public.one_region_upsert VALUES (3, 'north', 3.25, '2025-03-01 09:30:00+00', NULL);
INSERT INTO public.one_region_upsert VALUES (4, 'north', 4.25, '2025-03-01 10:00:00+00', 'café');
INSERT INTO public.one_region_upsert VALUES (6, 'north', 6.25, '2025-03-01 10:00:00+00', 'café');
INSERT INTO public.orders VALUES (1, 'north', 1.25, '2025-03-01 08:00:00+00', NULL);
INSERT INTO public.orders VALUES (2, 'south', 2.25, '2025-03-01 08:30:00+00', 'café');
INSERT INTO public.orders VALUES (3, 'north', 3.25, '2025-03-01 09:30:00+00', NULL);
INSERT INTO public.orders VALUES (4, 'north', 4.25, '2025-03-01 10:00:00+00', 'café');
INSERT INTO public.orders VALUES (5, 'south', 5.25, '2025-03-01 10:00:00+00', NULL);
INSERT INTO public.orders VALUES (6, 'north', 6.25, '2025-03-01 10:00:00+00', 'café');
INSERT INTO public.orders VALUES (7, 'south', 7.25, '2025-03-01 10:30:00+00', NULL);
INSERT INTO public.orders VALUES (8, 'south', 8.25, '2025-03-01 10:30:00+00', 'café');
INSERT INTO public.orders_append VALUES (1, 'north', 1.25, '2025-03-01 08:00:00+00', NULL);
INSERT INTO public.orders_append VALUES (2, 'south', 2.25, '2025-03-01 08:30:00+00', 'café');
INSERT INTO public.orders_append VALUES (3, 'north', 3.25, '2025-03-01 09:30:00+00', NULL);
INSERT INTO public.orders_append VALUES (4, 'north', 4.25, '2025-03-01 10:00:00+00', 'café');
INSERT INTO public.orders_append VALUES (5, 'south', 5.25, '2025-03-01 10:00:00+00', NULL);
INSERT INTO public.orders_append VALUES (6, 'north', 6.25, '2025-03-01 10:00:00+00', 'café');
INSERT INTO public.orders_append VALUES (7, 'south', 7.25, '2025-03-01 10:30:00+00', NULL);
INSERT INTO public.orders_append VALUES (8, 'south', 8.25, '2025-03-01 10:30:00+00', 'café');
INSERT INTO public.orders_upsert VALUES (1, 'north', 1.25, '2025-03-01 08:00:00+00', NULL);
INSERT INTO public.orders_upsert VALUES (2, 'south', 2.25, '2025-03-01 08:30:00+00', 'café');
INSERT INTO public.orders_upsert VALUES (3, 'north', 3.25, '2025-03-01 09:30:00+00', NULL);
INSERT INTO public.orders_upsert VALUES (4, 'north', 4.25, '2025-03-01 10:00:00+00', 'café');
INSERT INTO public.orders_upsert VALUES (5, 'south', 5.25, '2025-03-01 10:00:00+00', NULL);
INSERT INTO public.orders_upsert VALUES (6, 'north', 6.25, '2025-03-01 10:00:00+00', 'café');
INSERT INTO public.orders_upsert VALUES (7, 'south', 7.25, '2025-03-01 10:30:00+00', NULL);
INSERT INTO public.orders_upsert VALUES (8, 'south', 8.25, '2025-03-01 10:30:00+00', 'café');
INSERT INTO public.two_regions_append VALUES (1, 'north', 1.25, '2025-03-01 08:00:00+00', NULL);
INSERT INTO public.two_regions_append VALUES (3, 'north', 3.25, '2025-03-01 09:30:00+00', NULL);
INSERT INTO public.two_regions_append VALUES (4, 'north', 4.25, '2025-03-01 10:00:00+00', 'café');
INSERT INTO public.two_regions_append VALUES (6, 'north', 6.25, '2025-03-01 10:00:00+00', 'café');
INSERT INTO public.two_regions_append VALUES (5, 'south', 5.25, '2025-03-01 10:00:00+00', NULL);
INSERT INTO public.two_regions_append VALUES (7, 'south', 7.25, '2025-03-01 10:30:00+00', NULL);
INSERT INTO public.two_regions_append VALUES (8, 'south', 8.25, '2025-03-01 10:30:00+00', 'café');
INSERT INTO public.two_regions_upsert VALUES (1, 'north', 1.25, '2025-03-01 08:00:00+00', NULL);
INSERT INTO public.two_regions_upsert VALUES (3, 'north', 3.25, '2025-03-01 09:30:00+00', NULL);
INSERT INTO public.two_regions_upsert VALUES (4, 'north', 4.25, '2025-03-01 10:00:00+00', 'café');
INSERT INTO public.two_regions_upsert VALUES (6, 'north', 6.25, '2025-03-01 10:00:00+00', 'café');
INSERT INTO public.two_regions_upsert VALUES (5, 'south', 5.25, '2025-03-01 10:00:00+00', NULL);
INSERT INTO public.two_regions_upsert VALUES (7, 'south', 7.25, '2025-03-01 10:30:00+00', NULL);
INSERT INTO public.two_regions_upsert VALUES (8, 'south', 8.25, '2025-03-01 10:30:00+00', 'café');
ALTER TABLE ONLY public._levada_state
    ADD CONSTRAINT _levada_state_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.one_region_upsert
    ADD CONSTRAINT one_region_upsert_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.orders_upsert
    ADD CONSTRAINT orders_upsert_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.two_regions_upsert
    ADD CONSTRAINT two_regions_upsert_pkey PRIMARY KEY (id);
