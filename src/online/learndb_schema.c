/* A released version's text never changes: add a migration after it, and a file in tests/data. */
#include "learndb.h"

static const char version_1[] =
    "CREATE TABLE classifiers (\n"
    "  id INTEGER PRIMARY KEY AUTOINCREMENT,\n"
    "  name TEXT NOT NULL UNIQUE,\n"
    "  steps INTEGER NOT NULL DEFAULT 0,\n"
    "  targets TEXT,\n"
    "  deepest INTEGER NOT NULL DEFAULT 0,\n"
    "  examples INTEGER NOT NULL DEFAULT 0,\n"
    "  positives INTEGER NOT NULL DEFAULT 0,\n"
    "  bytes INTEGER NOT NULL DEFAULT 0,\n"
    "  arrived_examples INTEGER NOT NULL DEFAULT 0,\n"
    "  arrived_positives INTEGER NOT NULL DEFAULT 0,\n"
    "  round_examples INTEGER NOT NULL DEFAULT 0,\n"
    "  round_positives INTEGER NOT NULL DEFAULT 0,\n"
    "  round_reason TEXT,\n"
    "  promotions INTEGER NOT NULL DEFAULT 0,\n"
    "  rejections INTEGER NOT NULL DEFAULT 0,\n"
    "  entry INTEGER NOT NULL DEFAULT 0,\n"
    "  seen_through INTEGER NOT NULL DEFAULT 0,\n"
    "  reviewed INTEGER NOT NULL DEFAULT 0);\n"

    "CREATE TABLE examples (\n"
    "  id INTEGER PRIMARY KEY AUTOINCREMENT,\n"
    "  classifier INTEGER NOT NULL REFERENCES classifiers ON DELETE CASCADE,\n"
    "  sha256 BLOB NOT NULL,\n"
    "  label INTEGER NOT NULL,\n"
    "  raised INTEGER NOT NULL DEFAULT 0,\n"
    "  call_labels BLOB,\n"
    "  program BLOB NOT NULL,\n"
    "  UNIQUE (classifier, sha256));\n"
    "CREATE INDEX examples_in_order ON examples (classifier, id, label, raised);\n"
    "CREATE INDEX examples_by_kind ON examples (classifier, label = 0);\n"

    "CREATE TRIGGER example_added AFTER INSERT ON examples BEGIN\n"
    "  UPDATE classifiers SET deepest = max(deepest, new.label),\n"
    "    examples = examples + 1, positives = positives + (new.label > 0),\n"
    "    bytes = bytes + length(new.program), arrived_examples = arrived_examples + 1,\n"
    "    arrived_positives = arrived_positives + (new.label > 0)\n"
    "  WHERE id = new.classifier; END;\n"
    "CREATE TRIGGER example_raised AFTER UPDATE OF label ON examples BEGIN\n"
    "  UPDATE classifiers SET deepest = max(deepest, new.label),\n"
    "    positives = positives + (old.label = 0),\n"
    "    arrived_positives = arrived_positives + (old.label = 0 AND entry = 0)\n"
    "  WHERE id = new.classifier; END;\n"
    "CREATE TRIGGER example_dropped AFTER DELETE ON examples BEGIN\n"
    "  UPDATE classifiers SET examples = examples - 1, positives = positives - (old.label > 0),\n"
    "    bytes = bytes - length(old.program)\n"
    "  WHERE id = old.classifier; END;\n"

    "CREATE TABLE history (\n"
    "  id INTEGER PRIMARY KEY AUTOINCREMENT,\n"
    "  classifier INTEGER NOT NULL REFERENCES classifiers ON DELETE CASCADE,\n"
    "  event TEXT NOT NULL, at REAL NOT NULL, version TEXT NOT NULL, reason TEXT NOT NULL,\n"
    "  examples INTEGER NOT NULL, positives INTEGER NOT NULL, seconds REAL NOT NULL);\n"
    "CREATE INDEX history_in_order ON history (classifier, id);\n"

    "CREATE TABLE scores (\n"
    "  entry INTEGER NOT NULL REFERENCES history ON DELETE CASCADE,\n"
    "  of_predecessor INTEGER NOT NULL,\n"
    "  programs INTEGER, positives INTEGER, average_precision REAL, loss REAL,\n"
    "  precision REAL, recall REAL, skip_share REAL, skip_recall REAL,\n"
    "  PRIMARY KEY (entry, of_predecessor)) WITHOUT ROWID;\n"

    "CREATE TABLE versions (\n"
    "  entry INTEGER PRIMARY KEY REFERENCES history ON DELETE CASCADE,\n"
    "  classifier INTEGER NOT NULL,\n"
    "  file BLOB);\n"
    "CREATE INDEX versions_in_order ON versions (classifier, entry);\n"

    "CREATE TABLE calls (\n"
    "  classifier INTEGER NOT NULL REFERENCES classifiers ON DELETE CASCADE,\n"
    "  rank INTEGER NOT NULL, name TEXT NOT NULL, weight REAL NOT NULL,\n"
    "  PRIMARY KEY (classifier, rank)) WITHOUT ROWID;\n";

static const char version_2[] =
    "CREATE TABLE model (name TEXT NOT NULL, sha256 TEXT NOT NULL);\n"
    "CREATE TABLE folder (path TEXT NOT NULL);\n"
    "CREATE TABLE deletions (name TEXT NOT NULL UNIQUE, version TEXT NOT NULL);\n"

    /* A deleted classifier is named '.ID' until it is purged. See struct record for the rest. */
    "ALTER TABLE classifiers RENAME reviewed TO explained;\n"
    "ALTER TABLE classifiers ADD published TEXT NOT NULL DEFAULT '';\n"
    "ALTER TABLE classifiers ADD fixed INTEGER NOT NULL DEFAULT 0;\n"
    "ALTER TABLE classifiers ADD relabels INTEGER NOT NULL DEFAULT 0;\n"
    "ALTER TABLE classifiers ADD review_examples INTEGER NOT NULL DEFAULT 0;\n"
    "ALTER TABLE classifiers ADD review_positives INTEGER NOT NULL DEFAULT 0;\n"
    /* Ids of examples: those that were labelled for other targets, and the last evicted negative.
     */
    "ALTER TABLE classifiers ADD void_after INTEGER NOT NULL DEFAULT 0;\n"
    "ALTER TABLE classifiers ADD void_through INTEGER NOT NULL DEFAULT 0;\n"
    "ALTER TABLE classifiers ADD evicted_through INTEGER NOT NULL DEFAULT 0;\n"
    "UPDATE classifiers AS c SET fixed = steps > 0 AND deepest > 0,\n"
    "  published = coalesce((SELECT version FROM history WHERE id = c.entry), ''),\n"
    "  evicted_through = (arrived_examples > examples) * coalesce((SELECT min(id) - 1\n"
    "    FROM examples WHERE classifier = c.id AND (label = 0) = 1), 0);\n"

    "ALTER TABLE examples ADD weight REAL NOT NULL DEFAULT 1;\n"
    "DROP INDEX examples_in_order;\n"
    "CREATE INDEX examples_in_order ON examples (classifier, id, label, raised, weight);\n"
    "DROP TRIGGER example_raised;\n"
    "CREATE TRIGGER example_changed AFTER UPDATE ON examples BEGIN\n"
    "  UPDATE classifiers SET deepest = max(deepest, new.label), relabels = relabels + 1,\n"
    "    positives = positives + (new.label > 0) - (old.label > 0),\n"
    "    arrived_positives = arrived_positives + (new.label != old.label)\n"
    "  WHERE id = new.classifier; END;\n"

    /* 0 is an entry's own score, 1 its predecessor's, and 2 its newest. */
    "ALTER TABLE scores RENAME of_predecessor TO kind;\n"
    "ALTER TABLE versions ADD learn_after INTEGER NOT NULL DEFAULT 0;\n"
    "DROP INDEX versions_in_order;\n"
    "CREATE INDEX versions_in_order ON versions (classifier, entry, learn_after);\n";

const struct database_schema learndb_schema = {
    "learning.db", (const char *const[]){version_1, version_2, NULL}, .expendable = false};
