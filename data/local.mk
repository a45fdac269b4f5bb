minidir = $(pkgdatadir)/mini
dist_mini_DATA = data/mini/config.json data/mini/model.safetensors data/mini/tokenizer.json \
	data/mini/tokenizer_config.json

scoutdir = $(pkgdatadir)/scout
dist_scout_DATA = data/scout/config.json data/scout/model.safetensors data/scout/tokenizer.json \
	data/scout/tokenizer_config.json

examplesdir = $(docdir)/examples
dist_examples_DATA = data/examples/corpus.jsonl data/examples/test.jsonl data/examples/train.jsonl

campaigndir = $(examplesdir)/campaign
dist_campaign_DATA = data/examples/campaign/README.md data/examples/campaign/coverprogs.jsonl.xz \
	data/examples/campaign/earlier.jsonl.xz data/examples/campaign/later.jsonl.xz \
	data/examples/campaign/change.patch data/examples/campaign/crash.txt

# Where the programs find the models before they are installed: see src/hub/hub.c.
BUNDLED = bundled/mini bundled/scout
all-local: $(BUNDLED)
$(BUNDLED):
	$(AM_V_GEN)$(MKDIR_P) bundled && ln -sfn '$(abs_srcdir)/data/$(@F)' $@
CLEANFILES += $(BUNDLED)
