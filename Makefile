# `make help` lists the targets.
PYTHON ?= python3
DATA ?= data
SCALE ?= full
GPUS ?= 1
FRUIT ?=

BIN := .venv/bin
INSTALLED := .venv/installed
LAUNCH := $(if $(filter 0 1,$(GPUS)),$(BIN)/python,$(BIN)/torchrun --standalone --nproc-per-node $(GPUS))
PAPER := table1 table2 table3 fig2 fig3 fig6 fig7 fig9 fig10
FEW := $(if $(filter smoke,$(SCALE)),--limit 4)
SETS := $(if $(FEW),runs/paper/smoke,data)
POOLING := $(BIN)/rotbench eval "$(DATA)/coco" --model facebook/detr-resnet-50 --size 384 \
	--method vanilla,vanilla-tuned,ours16

.PHONY: help install demo test bench gpu-check coco-rot voc-rot $(PAPER) \
	reproduce-pooling reproduce-small reproduce-heads reproduce-steer reproduce-real reproduce-acf

help:
	@sed -n 's/^## //p' Makefile

$(INSTALLED): setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

## install          Create .venv and install rotbench in it
install: $(INSTALLED)

## demo             The whole story on generated scenes
demo: $(INSTALLED)
	$(BIN)/rotbench demo

## test             ruff, mypy and pytest
test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

## bench            Time each feature beside its peer
bench: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python -m scripts.bench --data "$(DATA)"

## gpu-check        Run the CUDA tests, and time each method on this GPU
gpu-check: $(INSTALLED)
	$(BIN)/python -m scripts.gpu_check

## coco-rot         Build COCO-Rot from DATA/coco
coco-rot: $(INSTALLED)
	$(LAUNCH) -m rotbench make-dataset "$(DATA)/coco" $(SETS)/coco-rot --split all --boxes mask $(FEW)

## voc-rot          Build VOC-Rot from DATA/VOCdevkit
voc-rot: $(INSTALLED)
	$(LAUNCH) -m rotbench make-dataset "$(DATA)/VOCdevkit" $(SETS)/voc-rot --split all --boxes corners $(FEW)

## table1           DA, TTA and feature pooling on COCO-Rot
## table2           PASCAL VOC, VOC-Rot, and Synthetic Fruit from FRUIT=FOLDER
## table3           Six detectors
## fig2             Box occupancy, and what loose boxes do to DA and TTA
## fig3             How far turned-back features drift
## fig6             More views
## fig7             Six backbones
## fig9             Three rotation sets
## fig10            Feature pooling against TTA, by angle
$(PAPER): $(INSTALLED)
	$(LAUNCH) -m scripts.paper $@ --data "$(DATA)" --scale $(SCALE) $(if $(FRUIT),--fruit "$(FRUIT)")

## reproduce-pooling  ours16 on a stock DETR, beside a vanilla head tuned alike
reproduce-pooling: $(INSTALLED)
	$(POOLING) --angles random --out runs/reproduce-pooling/random
	$(POOLING) --angles 0:360:45 --out runs/reproduce-pooling/by-angle

## reproduce-small  Light heads on DATA/inria: by the defaults, and by the paper's protocol
reproduce-small: $(INSTALLED)
	$(BIN)/python -m scripts.reproduce_small defaults --data "$(DATA)"
	$(BIN)/python -m scripts.reproduce_small table1 --data "$(DATA)"

## reproduce-heads  ATSS, FSAF, YOLOF and Swin-T in the same setting
reproduce-heads: $(INSTALLED)
	$(BIN)/python -m scripts.reproduce_small heads --data "$(DATA)"
	$(BIN)/python -m scripts.reproduce_small swin --data "$(DATA)"

## reproduce-steer  Steer against tta4, on turned photos and on video
reproduce-steer: $(INSTALLED)
	$(BIN)/python -m scripts.reproduce_steer upright coco disc voc --data "$(DATA)"
	$(BIN)/python -m scripts.reproduce_video --data "$(DATA)"

## reproduce-real   Radial, vote8 and steer on overhead footage and on COCO
reproduce-real: $(INSTALLED)
	$(BIN)/python -m scripts.reproduce_steer fisheye ceiling coco upright --data "$(DATA)" \
		--table runs/reproduce-real/table.md

## reproduce-acf    The tables and figures of the ACF paper
reproduce-acf: $(INSTALLED)
	$(BIN)/python -m scripts.reproduce_acf --data "$(DATA)" --out runs/reproduce-acf

## 
## Variables: DATA=FOLDER, SCALE=full|smoke, GPUS=N
