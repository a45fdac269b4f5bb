# The pages take their flags, keys and commands from the programs, so they cannot fall behind.
man_MANS = syzencoder.1 syzencoderd.8 syzencoderd.conf.5
CLEANFILES += $(man_MANS)

$(man_MANS): %: docs/man/%.in docs/man/generate docs/man/roff.awk $(bin_PROGRAMS)
	$(AM_V_GEN)$(srcdir)/docs/man/generate $< '$(VERSION)' '$(sysconfdir)' >$@.new && mv $@.new $@
