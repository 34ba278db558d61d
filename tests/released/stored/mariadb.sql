CREATE TABLE `_levada_state` (
  `id` varchar(768) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `target` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `name` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `state` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `saved` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `_levada_state` VALUES ('03541d6d0b61153ced0fe8390842ea9def38f640e7430e659bf4d95a60c1f3fb','two_regions_upsert','columns:two_regions_upsert','{\"id\":\"id\",\"region\":\"region\",\"amount\":\"amount\",\"updated_at\":\"updated_at\",\"note\":\"note\"}','2027-01-01');
INSERT INTO `_levada_state` VALUES ('136fa49b04c3a104f18e86ff1789f1d40ff91e5c9afb11c78c7b11ceaadefd43','orders_append','columns:<folder>/jobs/orders_append.yaml','{\"id\":\"id\",\"region\":\"region\",\"amount\":\"amount\",\"updated_at\":\"updated_at\",\"note\":\"note\"}','2027-01-01');
INSERT INTO `_levada_state` VALUES ('20c721554c5ffae547d953ee5530160235bd8a17727dc820dc522d3623f31723','one_region_upsert','commit:25c8a6b241f6e8d3cb1dbd403b92fc13','\"20270101-105122-a4a8a1\"','2027-01-01');
INSERT INTO `_levada_state` VALUES ('37a2cfe072516b9aa86ae79539da9e5a654a8569ced79d0511331179256a2076','orders_upsert','3ad6777c64c67b170ceeba7f4dd1b658','{\"cursor\":\"2025-03-01T10:30:00\",\"value\":\"2025-03-01T10:30:00\",\"field\":\"updated_at\",\"floor\":\"2025-03-01T09:30:00\",\"seen\":\"IvBy2yR/i/8Sh720MXzdbKCsBTgapY/8cLgbo5pFfWRU77vlkdMYdGO6dc9NPjYAuRXsMy8ZwL15MvYM1DD57xBfaNM2slFT\"}','2027-01-01');
INSERT INTO `_levada_state` VALUES ('46c791f81ef4d5807ee60f6511a85bf2795a1b47d58a66cec460d4074753e018','killed_committing','commit:6bd62de87b0ab6517d2ac268a5ad8d11','\"20270101-105208-cc70ad\"','2027-01-01');
INSERT INTO `_levada_state` VALUES ('491fa7f0fa8f0440c30a578fb9e798a516a5307014e95fb80305b0913633f46e','one_region_upsert','columns:one_region_upsert','{\"id\":\"id\",\"region\":\"region\",\"amount\":\"amount\",\"updated_at\":\"updated_at\",\"note\":\"note\"}','2027-01-01');
INSERT INTO `_levada_state` VALUES ('5035757abb1eac446eace6621a7818df7dcb499a4e277c36779001ba5a3b919b','orders_upsert','commit:96ca8ed7402b21bdfe1222bfab03df8e','\"20270101-105122-57fd2f\"','2027-01-01');
INSERT INTO `_levada_state` VALUES ('542189c604eec8315ddf2e57ee77644c6925ab3c15ea7d0eac0f7104120bb9de','two_regions_append','commit:78e8766c4b4267227c1814906c18e527','\"20270101-105121-c5c015\"','2027-01-01');
INSERT INTO `_levada_state` VALUES ('62dbc824fb2fb507939a52c1a9e6d763ebb55bab57a83fe944310abda87600a2','killed_halfway','columns:<folder>/jobs/killed_halfway.yaml','{\"id\":\"id\",\"name\":\"name\"}','2027-01-01');
INSERT INTO `_levada_state` VALUES ('68dc6ea58ca63a8071fcc2c32dc12647a368b6e54cdf5af53aa30844c4da8384','two_regions_append','commit:6afb04ad9862d803adc3972de15a969c','\"20270101-105121-0fd05f\"','2027-01-01');
INSERT INTO `_levada_state` VALUES ('74075b6b16bf01a438e04b6bbecd37ad016d43b3e05f2979667c9486508429b8','inbox_append','columns:<folder>/jobs/inbox_append.yaml','{\"id\":\"id\",\"name\":\"name\"}','2027-01-01');
INSERT INTO `_levada_state` VALUES ('7afcf997e2458da62afb3fc96eb164b6b222920f511a3f6d12d33fed5f47d0b4','inbox_append','commit:baccd1a6954c5d1c13223bdc89eaf736','\"20270101-105122-06ee9a\"','2027-01-01');
INSERT INTO `_levada_state` VALUES ('7f3e2953e08143674300bff59ab54c02fc9e450415d46d27f96f58fd44b71f22','orders_append','commit:5706578de3104800635f1f945586dcf4','\"20270101-105120-333bc1\"','2027-01-01');
INSERT INTO `_levada_state` VALUES ('82a523a5e7f9a0cacf8a4739fcd4526c63b896aa8538d0f7f2990129929a5106','one_region_append','columns:one_region_append','{\"id\":\"id\",\"region\":\"region\",\"amount\":\"amount\",\"updated_at\":\"updated_at\",\"note\":\"note\"}','2027-01-01');
INSERT INTO `_levada_state` VALUES ('91e477df9a89721ebc720a34e0a6986651a6bb1e9104839ab4a87a6b2f67267c','orders_upsert','columns:<folder>/jobs/orders_upsert.yaml','{\"id\":\"id\",\"region\":\"region\",\"amount\":\"amount\",\"updated_at\":\"updated_at\",\"note\":\"note\"}','2027-01-01');
INSERT INTO `_levada_state` VALUES ('95f00cb8aa67b583a3eb3b93c8766bd2214150de8cd6f195101ca60022d1a719','killed_halfway','progress:<folder>/jobs/killed_halfway.yaml:sql:csv','{\"run\":\"20270101-105208-05bfaf\",\"records\":\"3210530b29ec24d6\",\"rows\":4,\"written\":4,\"position\":\"contacts.csv, line 5\"}','2027-01-01');
INSERT INTO `_levada_state` VALUES ('9bba17e6e7fe364fac51ef55f0de4dd8af48bd0a8cac7bc4c5d085ce83ce8f9a','killed_committing','columns:<folder>/jobs/killed_committing.yaml','{\"id\":\"id\",\"name\":\"name\"}','2027-01-01');
INSERT INTO `_levada_state` VALUES ('9fc184ca6f659f696db40cf7abee0ee94e7a5a02596db8a2b4deec480c195fd4','two_regions_append','6b58014ae7bd262be3543bb737e0ab39','{\"cursor\":\"2025-03-01T10:30:00\",\"value\":\"2025-03-01T10:30:00\",\"field\":\"updated_at\",\"floor\":\"2025-03-01T10:30:00\",\"seen\":\"IvBy2yR/i/8Sh720MXzdbKCsBTgapY/8\"}','2027-01-01');
INSERT INTO `_levada_state` VALUES ('c047c59039e7ab1a3645529372130296c03e49f8925ce7c9fe5b69bf7c60b6fe','two_regions_upsert','commit:36f5fad79ab78c12010b2adb18a5f8a7','\"20270101-105123-1edfcc\"','2027-01-01');
INSERT INTO `_levada_state` VALUES ('c4a4996031d65361999a16cc1731b7ef11bc71845e4592d291efbdf666c5b367','two_regions_upsert','239599e839b9ee7e2355e21383eefc90','{\"cursor\":\"2025-03-01T10:30:00\",\"value\":\"2025-03-01T10:30:00\",\"field\":\"updated_at\",\"floor\":\"2025-03-01T10:30:00\",\"seen\":\"IvBy2yR/i/8Sh720MXzdbKCsBTgapY/8\"}','2027-01-01');
INSERT INTO `_levada_state` VALUES ('e5dfdcc7bb8aeef22eee42f8ce0ccdfc70d65c0881ba5f164a8a7734649fd3c6','one_region_append','commit:2e9884543c8ab8cde09ff4784da82dcd','\"20270101-105121-affd14\"','2027-01-01');
INSERT INTO `_levada_state` VALUES ('e792cc75bf49039f60ebf7590d4001a31e308d3cf0dd2986ae1c269a9929fb25','two_regions_upsert','commit:b531924c80616924579387d6598338c8','\"20270101-105123-1107c0\"','2027-01-01');
INSERT INTO `_levada_state` VALUES ('f01b509ea508407cee0d28a8bf32750a113e76d0d08735c0ea7646b24ea43597','two_regions_append','columns:two_regions_append','{\"id\":\"id\",\"region\":\"region\",\"amount\":\"amount\",\"updated_at\":\"updated_at\",\"note\":\"note\"}','2027-01-01');
INSERT INTO `_levada_state` VALUES ('f0d1a6e8090be15bd246288258ae609ad0b620f66939ca0fd10439eacfc254c6','inbox_append','25c7610efabc6ace2a202e61b703d16e','{\"files\":{\"<folder>/jobs/inbox/monday.csv\":\"22-1740830400000000000\",\"<folder>/jobs/inbox/tuesday.csv\":\"14-1740830400000000000\"}}','2027-01-01');
INSERT INTO `_levada_state` VALUES ('f24247c19276c61bb8c3be921ae994cfe9f78c60fa81889f76ff7ee67b02ecaf','one_region_append','1f630da2a8d508098473e62b8f88229e','{\"cursor\":\"2025-03-01T10:00:00\",\"value\":\"2025-03-01T10:00:00\",\"field\":\"updated_at\",\"floor\":\"2025-03-01T10:00:00\",\"seen\":\"cLgbo5pFfWRU77vluRXsMy8ZwL15MvYM\"}','2027-01-01');
INSERT INTO `_levada_state` VALUES ('f637b9b9b303e31ae9b051744b226b1551527eaaf8ccd410bd027df1837208e2','one_region_upsert','2074ac29f5bea3c4c02ae6002ad47b21','{\"cursor\":\"2025-03-01T10:00:00\",\"value\":\"2025-03-01T10:00:00\",\"field\":\"updated_at\",\"floor\":\"2025-03-01T10:00:00\",\"seen\":\"cLgbo5pFfWRU77vluRXsMy8ZwL15MvYM\"}','2027-01-01');
INSERT INTO `_levada_state` VALUES ('fab07c2e51d040dd82e19b16acee752ba875fad92566d9705d361082c58fe8cb','orders_append','4a3eca8b7b038f566066e24fc460aee7','{\"cursor\":\"2025-03-01T10:30:00\",\"value\":\"2025-03-01T10:30:00\",\"field\":\"updated_at\",\"floor\":\"2025-03-01T09:30:00\",\"seen\":\"IvBy2yR/i/8Sh720MXzdbKCsBTgapY/8cLgbo5pFfWRU77vlkdMYdGO6dc9NPjYAuRXsMy8ZwL15MvYM1DD57xBfaNM2slFT\"}','2027-01-01');
CREATE TABLE `inbox_append` (
  `id` bigint(20) DEFAULT NULL,
  `name` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `inbox_append` VALUES (1,'Ana');
INSERT INTO `inbox_append` VALUES (2,'Luís');
INSERT INTO `inbox_append` VALUES (3,'Mei');
CREATE TABLE `killed_committing` (
  `id` bigint(20) DEFAULT NULL,
  `name` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `killed_committing` VALUES (1,'Ana');
INSERT INTO `killed_committing` VALUES (2,'Luís');
INSERT INTO `killed_committing` VALUES (3,'Mei');
INSERT INTO `killed_committing` VALUES (4,'Mei');
INSERT INTO `killed_committing` VALUES (5,'Omar');
INSERT INTO `killed_committing` VALUES (6,'Zoë');
INSERT INTO `killed_committing` VALUES (7,'Ivo');
CREATE TABLE `killed_halfway` (
  `id` bigint(20) DEFAULT NULL,
  `name` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `killed_halfway` VALUES (1,'Ana');
INSERT INTO `killed_halfway` VALUES (2,'Luís');
INSERT INTO `killed_halfway` VALUES (3,'Mei');
INSERT INTO `killed_halfway` VALUES (4,'Mei');
CREATE TABLE `one_region_append` (
  `id` int(11) NOT NULL,
  `region` varchar(10) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `amount` decimal(10,2) DEFAULT NULL,
  `updated_at` datetime DEFAULT NULL,
  `note` text CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `one_region_append` VALUES (1,'north',1.25,'2025-03-01 08:00:00',NULL);
INSERT INTO `one_region_append` VALUES (3,'north',3.25,'2025-03-01 09:30:00',NULL);
INSERT INTO `one_region_append` VALUES (4,'north',4.25,'2025-03-01 10:00:00','café');
INSERT INTO `one_region_append` VALUES (6,'north',6.25,'2025-03-01 10:00:00','café');
CREATE TABLE `one_region_upsert` (
  `id` int(11) NOT NULL,
  `region` varchar(10) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `amount` decimal(10,2) DEFAULT NULL,
  `updated_at` datetime DEFAULT NULL,
  `note` text CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `one_region_upsert` VALUES (1,'north',1.25,'2025-03-01 08:00:00',NULL);
INSERT INTO `one_region_upsert` VALUES (3,'north',3.25,'2025-03-01 09:30:00',NULL);
INSERT INTO `one_region_upsert` VALUES (4,'north',4.25,'2025-03-01 10:00:00','café');
INSERT INTO `one_region_upsert` VALUES (6,'north',6.25,'2025-03-01 10:00:00','café');
CREATE TABLE `orders` (
  `id` int(11) NOT NULL,
  `region` varchar(10) DEFAULT NULL,
  `amount` decimal(10,2) DEFAULT NULL,
  `updated_at` datetime DEFAULT NULL,
  `note` text DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `orders` VALUES (1,'north',1.25,'2025-03-01 08:00:00',NULL);
INSERT INTO `orders` VALUES (2,'south',2.25,'2025-03-01 08:30:00','café');
INSERT INTO `orders` VALUES (3,'north',3.25,'2025-03-01 09:30:00',NULL);
INSERT INTO `orders` VALUES (4,'north',4.25,'2025-03-01 10:00:00','café');
INSERT INTO `orders` VALUES (5,'south',5.25,'2025-03-01 10:00:00',NULL);
INSERT INTO `orders` VALUES (6,'north',6.25,'2025-03-01 10:00:00','café');
INSERT INTO `orders` VALUES (7,'south',7.25,'2025-03-01 10:30:00',NULL);
INSERT INTO `orders` VALUES (8,'south',8.25,'2025-03-01 10:30:00','café');
CREATE TABLE `orders_append` (
  `id` int(11) NOT NULL,
  `region` varchar(10) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `amount` decimal(10,2) DEFAULT NULL,
  `updated_at` datetime DEFAULT NULL,
  `note` text CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `orders_append` VALUES (1,'north',1.25,'2025-03-01 08:00:00',NULL);
INSERT INTO `orders_append` VALUES (2,'south',2.25,'2025-03-01 08:30:00','café');
INSERT INTO `orders_append` VALUES (3,'north',3.25,'2025-03-01 09:30:00',NULL);
INSERT INTO `orders_append` VALUES (4,'north',4.25,'2025-03-01 10:00:00','café');
INSERT INTO `orders_append` VALUES (5,'south',5.25,'2025-03-01 10:00:00',NULL);
INSERT INTO `orders_append` VALUES (6,'north',6.25,'2025-03-01 10:00:00','café');
INSERT INTO `orders_append` VALUES (7,'south',7.25,'2025-03-01 10:30:00',NULL);
INSERT INTO `orders_append` VALUES (8,'south',8.25,'2025-03-01 10:30:00','café');
CREATE TABLE `orders_upsert` (
  `id` int(11) NOT NULL,
  `region` varchar(10) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `amount` decimal(10,2) DEFAULT NULL,
  `updated_at` datetime DEFAULT NULL,
  `note` text CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `orders_upsert` VALUES (1,'north',1.25,'2025-03-01 08:00:00',NULL);
INSERT INTO `orders_upsert` VALUES (2,'south',2.25,'2025-03-01 08:30:00','café');
INSERT INTO `orders_upsert` VALUES (3,'north',3.25,'2025-03-01 09:30:00',NULL);
INSERT INTO `orders_upsert` VALUES (4,'north',4.25,'2025-03-01 10:00:00','café');
INSERT INTO `orders_upsert` VALUES (5,'south',5.25,'2025-03-01 10:00:00',NULL);
INSERT INTO `orders_upsert` VALUES (6,'north',6.25,'2025-03-01 10:00:00','café');
INSERT INTO `orders_upsert` VALUES (7,'south',7.25,'2025-03-01 10:30:00',NULL);
INSERT INTO `orders_upsert` VALUES (8,'south',8.25,'2025-03-01 10:30:00','café');
CREATE TABLE `two_regions_append` (
  `id` int(11) NOT NULL,
  `region` varchar(10) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `amount` decimal(10,2) DEFAULT NULL,
  `updated_at` datetime DEFAULT NULL,
  `note` text CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `two_regions_append` VALUES (1,'north',1.25,'2025-03-01 08:00:00',NULL);
INSERT INTO `two_regions_append` VALUES (3,'north',3.25,'2025-03-01 09:30:00',NULL);
INSERT INTO `two_regions_append` VALUES (4,'north',4.25,'2025-03-01 10:00:00','café');
INSERT INTO `two_regions_append` VALUES (6,'north',6.25,'2025-03-01 10:00:00','café');
INSERT INTO `two_regions_append` VALUES (5,'south',5.25,'2025-03-01 10:00:00',NULL);
INSERT INTO `two_regions_append` VALUES (7,'south',7.25,'2025-03-01 10:30:00',NULL);
INSERT INTO `two_regions_append` VALUES (8,'south',8.25,'2025-03-01 10:30:00','café');
CREATE TABLE `two_regions_upsert` (
  `id` int(11) NOT NULL,
  `region` varchar(10) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `amount` decimal(10,2) DEFAULT NULL,
  `updated_at` datetime DEFAULT NULL,
  `note` text CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `two_regions_upsert` VALUES (1,'north',1.25,'2025-03-01 08:00:00',NULL);
INSERT INTO `two_regions_upsert` VALUES (3,'north',3.25,'2025-03-01 09:30:00',NULL);
INSERT INTO `two_regions_upsert` VALUES (4,'north',4.25,'2025-03-01 10:00:00','café');
INSERT INTO `two_regions_upsert` VALUES (5,'south',5.25,'2025-03-01 10:00:00',NULL);
INSERT INTO `two_regions_upsert` VALUES (6,'north',6.25,'2025-03-01 10:00:00','café');
INSERT INTO `two_regions_upsert` VALUES (7,'south',7.25,'2025-03-01 10:30:00',NULL);
INSERT INTO `two_regions_upsert` VALUES (8,'south',8.25,'2025-03-01 10:30:00','café');
