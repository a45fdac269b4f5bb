noinst_LIBRARIES += libcampaign.a
libcampaign_a_SOURCES = \
	src/campaign/campaigns.c \
	src/campaign/chooser.c \
	src/campaign/chooser.h \
	src/campaign/clues.c \
	src/campaign/clues.h \
	src/campaign/history.c \
	src/campaign/history.h \
	src/campaign/network.c \
	src/campaign/network.h \
	src/campaign/outline.c \
	src/campaign/state.c \
	src/campaign/state.h
