# `make figures` runs the sweeps behind docs/explanations/claims.md, and draws its figures.
# Finished runs are reused: remove $(RUNS) to start afresh. SWEEP_FLAGS can hold `--jobs 4`.
RUNS ?= results/figures
FIGURES ?= docs/figures

DSGDA_SWEEPS := random-paper random-tuned line-paper line-tuned eta-paper eta-tuned
DAMA_SWEEPS := pairings spectral-gap speed-up
SWEEPS := sweep-a9a $(DSGDA_SWEEPS:%=dsgda/%) $(DAMA_SWEEPS:%=dama/%)
SWEEP_TARGETS := $(SWEEPS:%=runs/%)
FIGURE_TARGETS := $(addprefix figure-,a9a $(DSGDA_SWEEPS) $(DAMA_SWEEPS))

.PHONY: figures standings $(SWEEP_TARGETS) $(FIGURE_TARGETS)

figures: $(FIGURE_TARGETS)

standings: $(INSTALLED)
	python -m standings docs/explanations

$(SWEEP_TARGETS): runs/%: $(INSTALLED)
	mpi-minimax sweep configs/$*.yaml -o $(RUNS)/$* $(SWEEP_FLAGS)

# $(call publish,RESULTS AND OPTIONS FOR BOTH,PLOT'S OPTIONS,TABLE'S OPTIONS)
define publish
mpi-minimax plot $(1) $(2) -o $(FIGURES)/$(@:figure-%=%).png
mpi-minimax table $(1) $(3) -o $(FIGURES)/$(@:figure-%=%).md
endef

# $(call cost_to,DATA SET,TEST AUC,TABLE'S OPTIONS)
cost_to = mpi-minimax table $(RUNS)/$(<:runs/%=%)/*train=$(1)*.h5 --target test_auc=$(2) $(3) \
	--metric rounds --metric samples -o $(FIGURES)/$(@:figure-%=%)-$(1).md
define costs_to_targets
$(call cost_to,a9a,0.885,$(1))
$(call cost_to,ijcnn1,0.92,$(1))
$(call cost_to,w8a,0.95,$(1))
endef

BOTH_COSTS := --against rounds --against samples
AUC_TARGET := --target test_auc=0.88

figure-a9a: runs/sweep-a9a
	$(call publish,$(RUNS)/sweep-a9a --best step,--metric test_auc --metric stationarity)

figure-random-paper: runs/dsgda/random-paper
	$(call publish,$(RUNS)/dsgda/random-paper,$(BOTH_COSTS) --panels train,$(AUC_TARGET))
	$(call costs_to_targets)

figure-random-tuned: runs/dsgda/random-tuned
	$(call publish,$(RUNS)/dsgda/random-tuned --best step,$(BOTH_COSTS) --panels train)
	$(call costs_to_targets,--best step --by max:validation_auc)

figure-line-paper figure-eta-paper: figure-%: runs/dsgda/%
	$(call publish,$(RUNS)/dsgda/$*,$(BOTH_COSTS))

figure-line-tuned: runs/dsgda/line-tuned
	$(call publish,$(RUNS)/dsgda/line-tuned --best step,$(BOTH_COSTS))

ETA_RUNS := $(RUNS)/dsgda/eta-tuned $(RUNS)/dsgda/random-tuned/*train=a9a*.h5
figure-eta-tuned: runs/dsgda/eta-tuned runs/dsgda/random-tuned
	$(call publish,$(ETA_RUNS) --best step,$(BOTH_COSTS))

PAIRINGS := $(RUNS)/dama/pairings --best step --metric stationarity
figure-pairings: runs/dama/pairings
	$(call publish,$(PAIRINGS),$(BOTH_COSTS) --panels estimator,--metric test_auc --metric samples)

GAPS := $(RUNS)/dama/spectral-gap --best step --target stationarity=1e-8 --metric rounds
figure-spectral-gap: runs/dama/spectral-gap
	$(call publish,$(GAPS),--against spectral_gap,--metric consensus_error)

figure-speed-up: runs/dama/speed-up
	$(call publish,$(RUNS)/dama/speed-up,--against agents)
