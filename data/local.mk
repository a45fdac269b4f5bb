minidir = $(pkgdatadir)/mini
dist_mini_DATA = data/mini/config.json data/mini/model.safetensors data/mini/tokenizer.json \
	data/mini/tokenizer_config.json

examplesdir = $(docdir)/examples
dist_examples_DATA = data/examples/corpus.jsonl data/examples/test.jsonl data/examples/train.jsonl

campaigndir = $(examplesdir)/campaign
dist_campaign_DATA = data/examples/campaign/README.md data/examples/campaign/coverprogs.jsonl.xz \
	data/examples/campaign/earlier.jsonl.xz data/examples/campaign/later.jsonl.xz

# Where the programs find mini before they are installed: see src/model/locate.c.
all-local: bundled/mini
bundled/mini:
	$(AM_V_GEN)$(MKDIR_P) bundled && ln -sfn '$(abs_srcdir)/data/mini' $@
CLEANFILES += bundled/mini
